"""Times the modules of one step, forward and backward, with marks that wait for nothing."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from functools import partial
from itertools import pairwise
from typing import Any

from adaptive_gnn.tools.comparing.records import Step
from adaptive_gnn.tools.comparing.watching import tape
from adaptive_gnn.tools.comparing.watching.gauges import Gauges, Mark
from adaptive_gnn.tools.comparing.watching.names import Subject
from adaptive_gnn.tools.comparing.watching.taps import Work

_Stack = tuple[str, ...]
"""The modules that are being called, from the outermost."""


class Profiler:
    """A node of the backward pass belongs to the modules in whose call it was made."""

    def __init__(self, step: Step, gauges: Gauges) -> None:
        self._step, self._gauges = step, gauges
        self._stack: _Stack = ()
        self._positions = [0]
        self._makers: list[_Stack] = [()]
        self._marks: tuple[list[tuple[Mark, _Stack]], ...] = [], []
        """Forward and backward: each change of the modules at work."""

    def call(self, work: Work, subject: Subject, arguments: Any) -> Any:
        outer = self._stack
        self._move((*outer, subject.part.name))
        try:
            return work()
        finally:
            self._move(outer)

    def _move(self, stack: _Stack) -> None:
        self._stack = stack
        self._positions.append(tape.position())
        self._makers.append(stack)
        self._marks[0].append((self._gauges.mark(), stack))

    def backward(self, work: Work, losses: Any) -> Any:
        handles = []
        for number, node in tape.nodes_behind(losses):
            stack = self._makers[bisect_right(self._positions, number) - 1]
            handles.append(node.register_prehook(partial(self._reach, stack)))
        try:
            return work()
        finally:
            self._reach((), None)
            for handle in handles:
                handle.remove()

    def _reach(self, stack: _Stack, gradients: Any) -> None:
        marks = self._marks[1]
        if not marks or marks[-1][1] != stack:
            marks.append((self._gauges.mark(), stack))

    def read(self) -> None:
        """Once nothing more is timed, since it waits for the marks."""
        seconds: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for direction, marks in enumerate(self._marks):
            for (start, stack), (end, _) in pairwise(marks):
                for name in set(stack):
                    seconds[name][direction] += start.until(end)
        self._step.profile = {name: (both[0], both[1]) for name, both in seconds.items()}
