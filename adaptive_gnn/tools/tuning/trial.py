"""Runs a case under any schedule: checks the result, then times it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from statistics import median

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Result
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import Operand
from adaptive_gnn.planning import gpu
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.reference import Reference
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from cupy_kernels.schedule import Schedule

_CALLS_ON_A_NEW_GRAPH = 3
"""So many operators share the cost of sorting, as in a model of three layers."""
_BURST_SECONDS, _LONGEST_BURST = 6e-5, 6
_SECONDS_OF_REPEATS = 2e-3
_SECONDS_OF_NOISY_RACE, _MOST_ROUNDS = 0.03, 41


def _random_operand(operand: Operand, graph: Graph) -> Tensor:
    """Few distinct values, none of them zero, so that ties occur and sums are nearly exact."""
    side, shape, dtype = operand
    rows = 1 if side == "g" else graph.rows(side)
    tensor = torch.empty(rows, *shape, dtype=dtype, device=graph.device)
    if dtype.is_floating_point:
        return tensor.random_(-8, 8).add_(0.5).div_(4)
    # The edge that a maximum picked.
    edges = torch.arange(graph.num_edges, dtype=dtype, device=graph.device)
    picked = edges.new_zeros(rows).index_put_((graph.ids(side).values,), edges)
    return tensor.copy_(align(picked, len(shape)))


class Trial:
    """A case with operands. Times are the GPU's, and on a new graph include host and sorting."""

    def __init__(self, case: Case, stopwatch: Stopwatch) -> None:
        self.case, self.problem = case, case.problem()
        self.wrong: list[Schedule] = []
        self._stopwatch = stopwatch
        self.tensors = [_random_operand(operand, case.graph) for operand in case.op.operands]
        self.constants = (0.25,) * self.problem.computation.num_constants
        self._reference = Reference(case.op, case.graph, self.tensors, self.constants)
        self._burst = 0

    def _call(self, schedule: Schedule, graph: Graph) -> Callable[[], Result]:
        plan = gpu.plan(self.case.op, graph, schedule)
        return lambda: plan.run(self.tensors, self.constants)

    def _timer(self, schedule: Schedule) -> Callable[[], float] | None:
        """A function that times the schedule once, or None if it gives a wrong result."""
        op, graph, stopwatch = self.case.op, self.case.as_met(), self._stopwatch
        call = self._call(schedule, graph)
        # The result will get this memory, which may still hold the last schedule's right answer.
        shape = (graph.rows(op.target), *op.out_shape)
        torch.full(shape, torch.nan, dtype=op.dtype, device=graph.device)
        if not self._reference.accepts(call()):
            self.wrong.append(schedule)
            return None

        def on_a_new_graph() -> None:
            graph = self.case.as_met()
            for _ in range(_CALLS_ON_A_NEW_GRAPH):
                self._call(schedule, graph)()

        if not self.case.is_prepared:
            return lambda: stopwatch.end_to_end(on_a_new_graph) / _CALLS_ON_A_NEW_GRAPH
        if not self._burst:
            calls = int(_BURST_SECONDS / stopwatch.on_device(call, 1))
            self._burst = min(max(calls, 1), _LONGEST_BURST)
        return lambda: stopwatch.on_device(call, self._burst)

    def time(self, schedule: Schedule, hopeless: float) -> float | None:
        """Seconds a call. A first run that takes ``hopeless`` seconds is not repeated."""
        timer = self._timer(schedule)
        if timer is None:
            return None
        times = [timer()]
        if times[0] < hopeless:
            most = 2 if self.case.is_prepared else 4  # the host is noisy
            repeats = min(int(_SECONDS_OF_REPEATS / times[0]), most)
            times += [timer() for _ in range(max(repeats, 1))]
        return min(times) if len(times) == 2 else median(times)

    def race(self, schedules: Iterable[Schedule], rounds: int) -> dict[Schedule, float]:
        """Fresh medians, taken in turn so that drift hits all alike."""
        timers = {s: timer for s in dict.fromkeys(schedules) if (timer := self._timer(s))}
        times = {schedule: [timer()] for schedule, timer in timers.items()}
        close = [s for s in timers if times[s][0] < 8 * min(times.values())[0]]
        if close and not self.case.is_prepared:  # the host's speed varies twofold
            affordable = int(_SECONDS_OF_NOISY_RACE / sum(times[s][0] for s in close))
            rounds = max(rounds, min(affordable, _MOST_ROUNDS))
        for turn in range(1, rounds):
            for schedule in reversed(close) if turn % 2 else close:
                times[schedule].append(timers[schedule]())
        return {schedule: median(seconds) for schedule, seconds in times.items()}
