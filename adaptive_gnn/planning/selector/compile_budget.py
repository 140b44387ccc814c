"""Keeps a stream of different graphs from causing a stream of compilations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning.selector.menu import Shape
from adaptive_gnn.planning.selector.model import Model
from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.schedule import Schedule

_GAIN_PER_KERNEL = 0.01
_EDGES_THAT_COUNT_IN_FULL = 2**20
_MOST_IF_REUSED, _MOST_OTHERWISE = 3, 16
_MOST_OPERATORS = 2**12


class CompileBudget:
    """A kernel that is not in use yet has to gain the more, the more kernels its operator has and
    the smaller the graph is."""

    def __init__(self) -> None:
        self._shapes: defaultdict[Hashable, set[Shape]] = defaultdict(set)

    def _in_use(self, problem: Problem) -> set[Shape]:
        return self._shapes[problem[:3], problem.in_order, problem.kind]

    def note(self, problem: Problem, schedule: Schedule) -> None:
        if len(self._shapes) > _MOST_OPERATORS:
            self._shapes.clear()
        self._in_use(problem).add(Shape.of(schedule))

    def choose(self, model: Model, problem: Problem, gpu: Gpu) -> Schedule:
        in_use, kind = self._in_use(problem), problem.kind
        most = _MOST_IF_REUSED if kind == "reused" else _MOST_OTHERWISE
        smallness = min(max(_EDGES_THAT_COUNT_IN_FULL / problem.num_edges, 1), most)
        return model.best(problem, gpu, in_use, _GAIN_PER_KERNEL * len(in_use) * smallness)
