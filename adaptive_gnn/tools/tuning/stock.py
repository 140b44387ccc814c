"""Finds the sizes at which a framework's layers break even on our kernels."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from statistics import median

import torch

from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch

Step = Callable[[], object]
MakeSteps = Callable[[int, int, bool, torch.device], Sequence[Step]]
"""From the edges, the width, and whether the graph is new in each step: a training step for each
of some models."""

_NEVER = BreakEven(*[2**62] * 4)
_NARROW, _WIDE = 16, 256
_LOWEST, _HIGHEST = 1 / 64, 8
"""How far a size may move from its default."""
_MARGIN = 0.97
_WARM_UP, _ROUNDS = 8, 9


def crossing(wins: Callable[[int], bool], start: int, default: int, deadline: float) -> int:
    """Halves a size while ours still wins there, or doubles it until ours does."""
    if time.monotonic() > deadline:
        return start
    size = start
    if wins(size):
        while size > default * _LOWEST and time.monotonic() < deadline and wins(size // 2):
            size //= 2
        return size
    while size < default * _HIGHEST:
        size *= 2
        if time.monotonic() > deadline or wins(size):
            break
    return size


def measure_break_even(
    make_steps: MakeSteps, selector: Selector, stopwatch: Stopwatch, deadline: float
) -> BreakEven:
    """Races both paths, with the patch on. A size that lacks time or memory stays as it is."""
    current = selector.break_even

    def timed(step: Step, sizes: BreakEven) -> float:
        selector.break_even = sizes
        return stopwatch.end_to_end(step)

    def measure(field: str) -> int:
        ours, by_work = _NEVER._replace(**{field: 0}), field.endswith("work")

        def ratio(step: Step) -> float:
            ratios = [timed(step, ours) / timed(step, _NEVER) for _ in range(_WARM_UP + _ROUNDS)]
            return median(ratios[_WARM_UP:])

        def wins(size: int) -> bool:
            edges, width = (size // _WIDE, _WIDE) if by_work else (size, _NARROW)
            steps = make_steps(edges, width, field.startswith("new"), stopwatch.device)
            return all(ratio(step) < _MARGIN for step in steps)

        start: int = getattr(current, field)
        try:
            return crossing(wins, start, BreakEven._field_defaults[field], deadline)
        except torch.cuda.OutOfMemoryError:
            return start

    try:
        new_edges, new_work, edges, work = map(measure, BreakEven._fields)
    finally:
        selector.break_even = current
    return BreakEven(new_edges, new_work, min(edges, new_edges), min(work, new_work))
