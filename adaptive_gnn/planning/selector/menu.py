"""The schedules that a model chooses from: a grid of kernel shapes by launch settings.

A shape has to be compiled and a setting does not. Both are cut to what can suit the width.
"""

from __future__ import annotations

from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.schedule import Schedule, power_of_two, vector_length

_WARP = (1, 2, 4, 8, 16, 32)
_FITS = (*_WARP, 64, 128)
_HEAD_FITS = (1, 2, 4, 8)
_GROUPS = (1, 2, 4, 8, 16)
_CHUNKS = (64, 128, 256, 512, 1024, 4096)
_WINDOWS = (0, 2**8, 2**12, 2**16, 2**30)


class Shape(NamedTuple):
    form: str
    lanes: int
    split: int
    packs: int
    unroll: int

    @classmethod
    def of(cls, schedule: Schedule) -> Shape:
        return cls(*schedule[:4], schedule.unroll)


class Setting(NamedTuple):
    group: int
    chunk: int = 0
    window: int = 0


class Menu:
    """``fit`` threads would cover a row, or a head of a dot product, with one load each."""

    def __init__(self, kind: str, fit: int, heads: int) -> None:
        self.kind, self.fit, self.heads = kind, fit, heads
        self.shapes, self.settings = self._shapes(), self._settings()
        self.shape_numbers = {shape: number for number, shape in enumerate(self.shapes)}
        # Only the row form cuts rows into chunks, and it always does.
        self.offered = np.equal.outer(
            [shape.form == "row" for shape in self.shapes], [s.chunk > 0 for s in self.settings]
        )

    def _shapes(self) -> list[Shape]:
        teams = [(a, b) for a, b in product(_WARP, _WARP) if a * b <= 32 and a <= self.fit]
        if self.kind == "dot":
            teams = [(a, b) for a, b in teams if b <= self.heads]
            return [Shape("edge", a, b, 1, unroll) for a, b in teams for unroll in (1, 2, 4)]
        teams = [(a, b) for a, b in teams if a >= min(self.fit // 4, 4)]
        rows = [
            Shape("row", a, b, packs, unroll)
            for (a, b), packs, unroll in product(teams, (1, 2), (2, 4))
            if a * packs <= self.fit
        ]
        unrolls = (1, 2, 4) if self.kind == "map" else (2, 4)
        edges = [Shape("edge", a, 1, 1, unroll) for a, b in teams if b == 1 for unroll in unrolls]
        return {"reused": rows, "grouped": rows, "once": rows + edges, "map": edges}[self.kind]

    def _settings(self) -> list[Setting]:
        if self.kind == "reused":
            single = product((1,), _CHUNKS, _WINDOWS)
            grouped = product((2, 4), _CHUNKS[:3], (0, 2**12, 2**30))
            return [Setting(*values) for values in (*single, *grouped)]
        if self.kind == "grouped":
            return [Setting(*values) for values in product((1, 2, 4), _CHUNKS[:5])]
        cut = product((1, 2, 4), (64, 256, 1024)) if self.kind == "once" else ()
        return [*map(Setting, _GROUPS), *(Setting(*values) for values in cut)]

    def schedule(self, shape: int, setting: int) -> Schedule:
        form, lanes, split, packs, unroll = self.shapes[shape]
        return Schedule(form, lanes, split, packs, 16, unroll, *self.settings[setting])

    @cached_property
    def cells(self) -> dict[Schedule, tuple[int, int]]:
        """Every schedule on offer, with its place in the grid."""
        return {self.schedule(i, j): (i, j) for i, j in np.argwhere(self.offered).tolist()}


_menu = cache(Menu)


def menus(kind: str) -> list[Menu]:
    sizes = product(_WARP, _HEAD_FITS) if kind == "dot" else product(_FITS, (1,))
    return [_menu(kind, fit, heads) for fit, heads in sizes]


def menu_for(problem: Problem) -> Menu:
    computation, heads, depth = problem[:3]
    loads, kind = depth // vector_length(computation, depth, 16), problem.kind
    if kind == "dot":
        return _menu(kind, power_of_two(loads, _WARP[-1]), power_of_two(heads, _HEAD_FITS[-1]))
    return _menu(kind, power_of_two(heads * loads, _FITS[-1]), 1)
