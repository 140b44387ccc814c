"""Decides which schedules of a menu are worth timing."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from adaptive_gnn.planning.selector.menu import Menu, Shape
from cupy_kernels.schedule import Schedule

Timer = Callable[[Schedule, float], float | None]
"""Given a schedule and the time from which it is hopeless: its seconds, or None if it is wrong."""

_HOPELESS = 1.5
_PROMISING = 1.25


class Effort(NamedTuple):
    probes: int
    """Random schedules, which show a model what is bad and the search what is far away."""
    schedules: int
    seconds: float
    fewest: int = 0
    """So many are timed however long that takes."""


def _is_a_step(a: Shape, b: Shape) -> bool:
    """Whether they are neighbours. Two fields may move, as lanes trade against split and packs."""
    ratios = [max(x / y, y / x) for x, y in zip(a[1:], b[1:], strict=True)]
    return a.form == b.form and max(ratios) == 2 and math.prod(ratios) <= 4


@cache
def _neighbours(menu: Menu, shape: int, setting: int) -> list[Schedule]:
    own_shape, own_setting = menu.shapes[shape], menu.settings[setting]
    cells = [(i, setting) for i, other in enumerate(menu.shapes) if _is_a_step(own_shape, other)]
    cells += [
        (shape, j)
        for j, other in enumerate(menu.settings)
        if sum(a != b for a, b in zip(own_setting, other, strict=True)) == 1
    ]
    return [menu.schedule(*cell) for cell in cells if menu.offered[cell]]


def nearest(menu: Menu, schedule: Schedule) -> Schedule:
    """The closest schedule on offer."""

    def distance(other: Schedule) -> float:
        pairs = zip(schedule[1:], other[1:], strict=True)
        return 99 * (other.form != schedule.form) + sum(
            abs(math.log2((a + 1) / (b + 1))) for a, b in pairs
        )

    return schedule if schedule in menu.cells else min(menu.cells, key=distance)


def search(
    menu: Menu, timer: Timer, starts: Iterable[Schedule], effort: Effort, rng: random.Random
) -> dict[Schedule, float]:
    """Times the starts and the probes, then always an untried neighbour of the fastest schedule
    that has one, until none is left that is close to the best."""
    times: dict[Schedule, float] = {}
    tried: set[Schedule] = set()
    began = time.monotonic()

    def attempt(schedule: Schedule) -> None:
        if schedule not in tried:
            tried.add(schedule)
            seconds = timer(schedule, _HOPELESS * min(times.values(), default=math.inf))
            if seconds is not None:
                times[schedule] = seconds

    def has_time(share: float) -> bool:
        is_early = time.monotonic() - began < share * effort.seconds
        return is_early or len(tried) < share * effort.fewest

    def steps() -> Iterator[Schedule]:
        ranking = sorted((s for s in times if s in menu.cells), key=times.__getitem__)
        for schedule in ranking:
            if times[schedule] > _PROMISING * times[ranking[0]]:
                return
            if untried := [s for s in _neighbours(menu, *menu.cells[schedule]) if s not in tried]:
                yield rng.choice(untried)

    for schedule in starts:
        attempt(schedule)
        attempt(nearest(menu, schedule))
    probes = rng.sample(list(menu.cells), min(effort.probes, len(menu.cells)))
    for schedule in probes:
        if has_time(1 / 3):
            attempt(schedule)
    while len(tried) < effort.schedules and has_time(1) and (step := next(steps(), None)):
        attempt(step)
    return times
