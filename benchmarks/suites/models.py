"""A training step of a model as its authors write it: stock and patched, compiled and replayed."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial

import torch
from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.tools.workloads.agreement import norm_error, row_error
from adaptive_gnn.tools.workloads.comparison import STEPS_TO_SETTLE, agree
from adaptive_gnn.tools.workloads.meters import MemoryMeter, Timing, repeat_for, time_once
from benchmarks import dgl_build, environment, results, too_large
from benchmarks.case import Case, Record, Workbench
from benchmarks.models import MODELS, WITHOUT_GRAPH
from benchmarks.models.workload import Workload
from benchmarks.sides import SIDES, compilation, written
from benchmarks.sides.measuring import STEPS_TO_CAPTURE

Step = Callable[[], tuple[Tensor, ...]]

_SECONDS = 0.15
_ROUNDS = 8
_REPEATS = 3
"""The further steps in which stock must give the same bits to count as repeatable."""
_SECOND_DERIVATIVES = ("double backward", "donated buffer")
"""In the errors with which `torch.compile` refuses them."""


@dataclass(frozen=True)
class _Result:
    """Of one step, on the host. A parameter without a gradient has zeros."""

    outputs: tuple[Tensor, ...]
    gradient: Tensor

    @classmethod
    def of(cls, workload: Workload, step: Step | None = None) -> _Result:
        outputs = tuple(output.cpu() for output in (step or workload.step)())
        parameters = workload.module.parameters()
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        return cls(outputs, torch.cat([part.flatten() for part in parts]).cpu())

    def errors(self, expected: _Result) -> Record:
        """A vector of scores has no rows whose size would say what rounding may do to each."""
        pairs = zip(self.outputs, expected.outputs, strict=True)
        errors = [(row_error if b.dim() > 1 else norm_error)(a, b) for a, b in pairs]
        gradient_error = norm_error(self.gradient, expected.gradient)
        return {"output_error": max(errors), "gradient_error": gradient_error}

    def identical(self, other: _Result) -> set[str]:
        same = {
            "outputs": all(map(torch.equal, self.outputs, other.outputs)),
            "gradients": torch.equal(self.gradient, other.gradient),
        }
        return {part for part, holds in same.items() if holds}


def measure(case: Case, bench: Workbench, effort: float) -> Record:
    device = bench.graph.device
    record: Record = {}
    if case.subject.startswith("dgl-"):
        dgl_build.peer(device)
        record |= dgl_build.versions(device)
    race = _Race(case, bench, _SECONDS * effort)
    record |= race.eager(rounds=max(3, round(_ROUNDS * effort)))
    sides = dict.fromkeys(case.sides, results.NOT_TRIED)
    for name in case.sides:
        if environment.is_usable(device):
            case.announce(record | {"sides": sides | {name: results.FATAL}})
            sides[name] = race.side(name)
    return record | ({"sides": sides} if sides else {})


def _status(errors: Record) -> str:
    return "ok" if agree(errors["output_error"], errors["gradient_error"]) else "mismatch"


class _Race:
    """All sides of one case, on the same inputs and weights. No step changes the weights."""

    def __init__(self, case: Case, bench: Workbench, seconds: float) -> None:
        self._case, self._graph, self._seconds = case, bench.graph, seconds
        self._device = bench.graph.device
        meter = MemoryMeter(self._device, inputs=bench.graph.edge_index.nbytes)
        self._workload = MODELS[case.subject].on(bench.graph, case.width)
        self._input_bytes = meter.held() or 0
        self._expected, self._stock = self._run(self._workload, settling=0)

    def eager(self, rounds: int) -> Record:
        with ag.patch():
            found, patched = self._run(self._workload, STEPS_TO_SETTLE)
        errors = found.errors(self._expected)
        speedup = self._stock["time"]["ms"] / patched["time"]["ms"]
        record: Record = {"status": _status(errors), **errors}
        if self._case.subject in WITHOUT_GRAPH:
            repeatable, identical = self._repeatable(), found.identical(self._expected)
            record |= {"repeatable": sorted(repeatable), "identical": sorted(identical)}
            if repeatable - identical:
                record["status"] = "mismatch"
            speedup, self._stock["time"], patched["time"] = self._alternate(rounds)
        return record | {"train": {"stock": self._stock, "patched": patched, "speedup": speedup}}

    def side(self, name: str) -> Record:
        """The step is None where it ran out of memory, or where `uncompiled` says why not."""
        if name in self._case.fatal:
            return results.FATAL
        start, before, workload = time.monotonic(), compilation.counts(), self._workload
        if SIDES[name].compiled:
            workload = written.compiled(name, self._case, self._graph, workload)
        try:
            with written.setting(name):
                if SIDES[name].replayed:
                    found, step = self._run(workload, STEPS_TO_CAPTURE, ag.replay(workload.step))
                    step["peak_bytes"] = None  # a replay allocates nothing
                else:
                    found, step = self._run(workload, STEPS_TO_SETTLE * SIDES[name].ours)
                    step["compiled"] = compilation.since(before)
            step |= found.errors(self._expected)
            record: Record = {"status": _status(step), "train": step}
        except Exception as error:  # noqa: BLE001 - the other side still counts
            record = self._failure(name, error)
        workload.module.zero_grad()
        return record | {"wall_seconds": time.monotonic() - start}

    def _failure(self, name: str, error: Exception) -> Record:
        """Stock code that does not compile is a finding. With the patch, it is our failure."""
        failure = results.failure(error)
        if not environment.is_usable(self._device):
            return failure | {"fatal": True}
        if too_large.is_out_of_memory(error):
            return {"status": "ok", "train": None}
        if SIDES[name].ours and not any(sign in str(error) for sign in _SECOND_DERIVATIVES):
            return failure
        return {"status": "ok", "train": None, "uncompiled": failure["failure"]}

    def _run(
        self, workload: Workload, settling: int, step: Step | None = None
    ) -> tuple[_Result, Record]:
        """The step that is checked and reported on comes right before the timed ones."""
        for module in (workload.module, self._workload.module):
            module.zero_grad()
        memory, graphs = MemoryMeter(self._device, self._input_bytes), compilation.counts()
        timed = partial(time_once, step or workload.step, self._device)
        first = timed()
        for _ in range(settling):
            timed()
        if compilation.since(graphs)["graphs"]:
            gc.collect()
            gc.freeze()  # or every later collection would walk the compiler's objects
        ag.reset_report()
        result, report = _Result.of(workload, step), ag.report()
        memory.reset_peak()
        environment.as_after_many_steps()
        timing = Timing.of(repeat_for(self._seconds, timed))
        return result, {
            "time": asdict(timing),
            "first_call_ms": 1e3 * first,
            "peak_bytes": memory.peak(),
            "our_kernels": report.accelerated > 0,
            "steps": report.to_dict().get("steps", []),
            "accelerated": report.accelerated,
            "fallbacks": report.fallbacks,
            "fallback_reasons": report.to_dict()["fallback_reasons"],
        }

    def _repeatable(self) -> set[str]:
        again = (_Result.of(self._workload) for _ in range(_REPEATS))
        return set.intersection(*(result.identical(self._expected) for result in again))

    def _alternate(self, rounds: int) -> tuple[float, Record, Record]:
        """The median speed-up and the two timings. A drift then reaches both sides alike."""
        timed = partial(time_once, self._workload.step, self._device)
        stock: list[list[float]] = []
        patched: list[list[float]] = []
        for _ in range(rounds):
            for samples in (stock, patched):
                with ag.patch() if samples is patched else nullcontext():
                    timed()
                    samples.append(repeat_for(2 * self._seconds / rounds, timed))
        median = statistics.median
        speedup = median(median(a) / median(b) for a, b in zip(stock, patched, strict=True))
        before, after = (Timing.of([s for one in side for s in one]) for side in (stock, patched))
        return speedup, asdict(before), asdict(after)
