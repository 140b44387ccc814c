"""A stock framework against the patch, on one model: agreement, time and memory."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import adaptive_gnn as ag
from adaptive_gnn.planning.policy import PREPARED_AT_ONCE
from adaptive_gnn.tools.workloads.agreement import norm_error, row_error
from adaptive_gnn.tools.workloads.contender import Contender, Series
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.meters import Timing
from adaptive_gnn.tools.workloads.task import Task

# Loose enough for TF32 products, and for the few ReLUs and maxima that rounding flips.
_OUTPUT_TOLERANCE = 1e-2
_GRADIENT_TOLERANCE = 5e-2
_WANTED_NOISE = 0.01
_SLOWEST = 1 / 1.05
# The patch prepares a smaller graph only once it has come back several times.
STEPS_TO_SETTLE = 8


@dataclass(frozen=True)
class Measurement:
    time: Timing
    first_call_ms: float
    peak_bytes: int | None


@dataclass(frozen=True)
class StepComparison:
    """A side is None if it ran out of memory.

    `speedup` is the median, over the rounds, of the ratio of the two sides' median times, and
    `noise` is the relative standard error of those ratios.
    """

    stock: Measurement | None
    patched: Measurement | None
    speedup: float | None
    noise: float | None


@dataclass(frozen=True)
class Comparison:
    """The errors are None where one side ran out of memory. `bypassed` is a share of calls."""

    train: StepComparison
    infer: StepComparison
    output_error: float | None
    gradient_error: float | None
    bypassed: float | None
    bypass_reasons: list[str]
    cache_bytes: int | None

    @property
    def agrees(self) -> bool:
        return agree(self.output_error, self.gradient_error)


def agree(output_error: float | None, gradient_error: float | None) -> bool:
    return (output_error or 0) <= _OUTPUT_TOLERANCE and (gradient_error or 0) <= _GRADIENT_TOLERANCE


def compare(
    framework: Framework,
    model: str,
    width: int,
    tasks: Sequence[Task],
    *,
    seconds: float,
    rounds: int = 1,
    unseen: bool = False,
    too_large: Collection[str] = (),
) -> Comparison:
    """Time training and inference, stock and patched in turn, for `seconds` a side and a round.

    A close and noisy race gets up to thrice the `rounds`. Steps cycle through `tasks`; with
    `unseen`, each gets index tensors that no cache has met. Call this with the patch off.
    A stock framework that cannot use the tasks' GPU runs on the CPU. It does not try the steps
    in `too_large`, "train" or "infer", for which it is known to lack the memory.
    """
    warm_up = 0 if rounds == 1 else 1  # the first calls warm a single round up
    stock_tasks = [task.to(framework.stock_device(task.x.device)) for task in tasks]
    stock = Contender(framework, model, width, stock_tasks, unseen)
    stock.train.out_of_memory = "train" in too_large
    stock.infer.out_of_memory = "infer" in too_large
    with framework.as_reference():
        stock_output, stock_gradient = stock.first_calls()
    stock.run_round(seconds, warm_up=warm_up)

    with ag.patch():
        patched = Contender(framework, model, width, tasks, unseen)
        output, gradient = patched.first_calls()
        output_error = gradient_error = None
        if output is not None and stock_output is not None:
            device = tasks[0].x.device
            output_error = row_error(output.to(device), stock_output.to(device))
        if gradient is not None and stock_gradient is not None:
            gradient_error = norm_error(gradient, stock_gradient)
        if not unseen and tasks[0].edge_index.size(1) < PREPARED_AT_ONCE:
            patched.run_round(0, warm_up=STEPS_TO_SETTLE)
            patched.forget_rounds()
        ag.reset_report()
        patched.run_round(seconds, warm_up=warm_up)
        bypassed, reasons = _bypasses()
        if rounds > 1:
            _alternate(framework.switch(), stock, patched, seconds, rounds)
        before = patched.memory.held()
        ag.invalidate()
        cache_bytes = None if before is None else before - (patched.memory.held() or 0)
    results = _compare(stock.train, patched.train), _compare(stock.infer, patched.infer)
    return Comparison(*results, output_error, gradient_error, bypassed, reasons, cache_bytes)


def _alternate(
    switch: Callable[[bool], None],
    stock: Contender,
    patched: Contender,
    seconds: float,
    rounds: int,
) -> None:
    """Switches the bindings directly: `unpatch()` takes longer than a round and drops caches."""
    for done in range(1, 3 * rounds):
        if done >= rounds and not _too_close_to_call(_compare(stock.train, patched.train)):
            break
        for contender in (stock, patched):
            switch(contender is patched)
            contender.run_round(seconds, warm_up=1)


def _bypasses() -> tuple[float | None, list[str]]:
    report = ag.report()
    calls = report.accelerated + report.fallbacks
    reasons = {entry["reason"] for entry in report.to_dict()["fallback_reasons"]}
    return report.fallbacks / calls if calls else None, sorted(reasons)


def _too_close_to_call(step: StepComparison) -> bool:
    if step.speedup is None or step.noise is None:
        return False
    return step.noise > _WANTED_NOISE and abs(math.log(step.speedup / _SLOWEST)) < 3 * step.noise


def _compare(stock: Series, patched: Series) -> StepComparison:
    speedup = noise = None
    if not stock.out_of_memory and not patched.out_of_memory:
        log_ratios = [
            math.log(statistics.median(before) / statistics.median(after))
            for before, after in zip(stock.rounds, patched.rounds, strict=True)
        ]
        speedup = math.exp(statistics.median(log_ratios))
        if len(log_ratios) > 1:
            noise = statistics.stdev(log_ratios) / math.sqrt(len(log_ratios))
    return StepComparison(_summarise(stock), _summarise(patched), speedup, noise)


def _summarise(series: Series) -> Measurement | None:
    if series.out_of_memory:
        return None
    samples = [sample for samples in series.rounds for sample in samples]
    return Measurement(Timing.of(samples), series.first * 1e3, series.peak_bytes)
