"""Checks each side against the patched model, and then times it."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial

import torch
from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.planning.policy import PREPARED_AT_ONCE
from adaptive_gnn.tools.workloads.agreement import norm_error, row_error
from adaptive_gnn.tools.workloads.comparison import STEPS_TO_SETTLE, agree
from adaptive_gnn.tools.workloads.contender import INFERENCE_SHARE
from adaptive_gnn.tools.workloads.framework import ATTENTION
from adaptive_gnn.tools.workloads.meters import MemoryMeter, Timing, repeat_for, time_once
from adaptive_gnn.tools.workloads.task import node_task
from adaptive_gnn.tools.workloads.training import Trainer
from adaptive_gnn_pyg.workloads import FRAMEWORK
from benchmarks import allocations, dgl_build, environment, results, too_large
from benchmarks.case import Case, Record, Workbench

from . import SIDES, compilation
from .side import Entry, Named, Side

STEPS_TO_CAPTURE = 24


@dataclass(frozen=True)
class _Reference:
    """The patched model's first training step, which has been compared with stock PyG's."""

    weights: Named
    output: Tensor
    gradients: Named


def measure(case: Case, bench: Workbench, seconds: float) -> Record:
    """A record for each of `case.sides`, and for attention the evidence that it is fused."""
    record: Record = {}
    if not case.sides and not _needs_evidence(case):
        return record
    sides = dict.fromkeys(case.sides, results.NOT_TRIED)

    def attempt_all(reference: _Reference, *, ours: bool) -> None:
        for name in (name for name in case.sides if SIDES[name].ours == ours):
            if environment.is_usable(bench.graph.device):
                case.announce(record | {"sides": sides | {name: results.FATAL}})
                sides[name] = _attempt(name, case, bench, reference, seconds)

    with ag.patch():
        reference = _first_step(case, bench, record)
        attempt_all(reference, ours=True)
    attempt_all(reference, ours=False)
    if sides.get("dgl", {}).get("status") == "ok":
        record |= dgl_build.versions(bench.graph.device)
    return record | ({"sides": sides} if sides else {})


def _needs_evidence(case: Case) -> bool:
    """On a small graph, a weight matrix can be larger than edges x width."""
    return case.suite == "large" and case.subject in ATTENTION


def _first_step(case: Case, bench: Workbench, record: Record) -> _Reference:
    task, graph = bench.derived(node_task), bench.graph
    trainer = Trainer(FRAMEWORK, case.subject, case.width, task)
    weights = {name: value.detach().clone() for name, value in trainer.model.named_parameters()}
    reference = _Reference(weights, trainer.train(task), _gradients(trainer))
    if _needs_evidence(case):
        for _ in range(_steps_to_settle(bench)):
            trainer.train(task)
        record["narrowest"] = min(case.width, task.num_classes)
        record["floats_per_edge"] = allocations.floats_per_edge(
            lambda: trainer.train(task), graph.num_nodes, graph.num_edges, graph.device
        )
    return reference


def _steps_to_settle(bench: Workbench) -> int:
    return STEPS_TO_SETTLE if bench.graph.num_edges < PREPARED_AT_ONCE else 0


def _gradients(trainer: Trainer) -> Named:
    return {name: p.grad for name, p in trainer.model.named_parameters() if p.grad is not None}


def _attempt(
    name: str, case: Case, bench: Workbench, reference: _Reference, seconds: float
) -> Record:
    if name in case.fatal:
        return results.FATAL | {"failure": "it ended the process at no greater size"}
    start = time.monotonic()
    try:
        with SIDES[name].setting():
            record = _measure_side(name, case, bench, reference, seconds)
    except Exception as error:  # noqa: BLE001 - the other sides still count
        record = results.failure(error) | {"fatal": not environment.is_usable(bench.graph.device)}
    return record | {"wall_seconds": time.monotonic() - start}


def _measure_side(
    name: str, case: Case, bench: Workbench, reference: _Reference, seconds: float
) -> Record:
    """A step is None where it ran out of memory."""
    side = SIDES[name]
    record: Record = {"status": "ok", **dict.fromkeys(side.steps)}
    for step in side.steps:
        if (name, step) in case.too_large:
            continue
        share = INFERENCE_SHARE if step == "infer" else 1 - INFERENCE_SHARE
        try:
            record[step] = _Run(side, step, case, bench).measure(reference, seconds * share)
        except Exception as error:
            if not too_large.is_out_of_memory(error):
                raise
        if record[step] is None:
            gc.collect()  # the failed step's traceback may still hold its tensors
        elif not agree(record[step]["output_error"], record[step].get("gradient_error")):
            record["status"] = "mismatch"
    return record


class _Run:
    """One kind of step of one side."""

    def __init__(self, side: Side, step: str, case: Case, bench: Workbench) -> None:
        self._side, self._step, self._bench = side, step, bench
        self._entry: Entry = side.set_up(case, bench)
        task = self._entry.task
        self._device = task.x.device
        self._memory = MemoryMeter(self._device, inputs=task.nbytes)
        options = {"capturable": True} if side.replayed and task.x.is_cuda else {}
        self._trainer = Trainer(self._entry.framework, case.subject, case.width, task, **options)
        self._trainer.model.train(step == "train")

    def measure(self, reference: _Reference, seconds: float) -> Record:
        """The step that is checked comes right before the timed ones, and runs as they do."""
        side, call = self._side, partial(getattr(self._trainer, self._step), self._entry.task)
        step = ag.replay(call) if side.replayed else call
        timed = partial(time_once, step, self._device)
        compiled_before, outputs = compilation.counts(), []
        firsts = self._warm_up(timed)
        self._load(reference.weights)
        ag.reset_report()
        with nullcontext() if side.ours else self._entry.framework.as_reference():
            firsts.append(time_once(lambda: outputs.append(step()), self._device))
        record = self._errors(outputs.pop(), reference)
        compiled = compilation.since(compiled_before)
        if compiled["graphs"]:
            record["compiled"] = compiled
            gc.collect()
            gc.freeze()  # or every later collection would walk the compiler's objects
        self._memory.reset_peak()
        environment.as_after_many_steps()
        timing, report = Timing.of(repeat_for(seconds, timed)), ag.report()
        record |= {
            "time": asdict(timing),
            "first_call_ms": 1e3 * (sum(firsts) if side.replayed else firsts[0]),
            "peak_bytes": None if side.replayed else self._memory.peak(),  # it allocates nothing
            "our_kernels": report.accelerated > 0,
        }
        if side.replayed:
            record["replayed"] = report.replayed == 1 + timing.samples
        if reasons := {entry["reason"] for entry in report.to_dict()["fallback_reasons"]}:
            record["bypass_reasons"] = sorted(reasons)
        return record

    def _warm_up(self, timed: Callable[[], float]) -> list[float]:
        """Until the patch has settled on its kernels, or the step has been captured."""
        if not self._side.replayed:
            return [timed() for _ in range(_steps_to_settle(self._bench) * self._side.ours)]
        ag.reset_report()
        seconds: list[float] = []
        while len(seconds) < STEPS_TO_CAPTURE and not ag.report().replayed:
            seconds.append(timed())
        return seconds

    @torch.no_grad()
    def _load(self, weights: Named) -> None:
        translated = self._entry.translate(weights)
        for name, parameter in self._trainer.model.named_parameters():
            parameter.copy_(translated[name])

    def _errors(self, output: Tensor, reference: _Reference) -> Record:
        errors = {"output_error": row_error(output, reference.output)}
        if self._step == "train":
            expected = self._entry.translate(reference.gradients)
            found = _gradients(self._trainer)
            names = [name for name, _ in self._trainer.model.named_parameters()]
            vectors = [
                torch.cat([of[name].flatten() for name in names]) for of in (found, expected)
            ]
            errors["gradient_error"] = norm_error(*vectors)
        return errors
