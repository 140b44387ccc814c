"""What a model sees: the costs of an operator, never its name, and sizes relative to the GPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

import numpy as np

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.graph.profile import Profile
from adaptive_gnn.planning.selector.estimates import add_estimates
from adaptive_gnn.planning.selector.menu import Menu
from adaptive_gnn.planning.selector.problem import Problem
from adaptive_gnn.planning.selector.table import COLUMNS, Layout, Table
from cupy_kernels.computation import ITEM_BYTES, Computation
from cupy_kernels.definitions import TRANSCENDENTAL, steps
from cupy_kernels.schedule import Schedule, vector_length

_OPERATOR = (
    *("col_bytes", "edge_bytes", "row_bytes", "out_bytes", "col_loads", "edge_loads"),
    *("narrow_loads", "arithmetic", "slow_arithmetic", "extreme", "ties", "real_bytes"),
    *("finishing", "dot", "heads", "width", "vector", "loads_per_row"),
)
_GRAPH = (
    *("edges_per_sm", "rows_per_sm", "loads_per_sm", "row_loads_per_sm", "degree", "col_degree"),
    *("gathered_over_l2", "traffic_over_l2", "in_order", "cols_in_order", "is_sorted", "scattered"),
    *(*Profile._fields, "hub_over_sm_share"),
)
_DEVICE = ("capability", "sms", "l2_bytes")
_SHAPE = ("sorts", "lanes", "split", "packs", "unroll", "team", "tiles", "in_flight", "stride")
_SETTING = ("group", "chunk", "window")

_LAYOUT = Layout((*_OPERATOR, *_GRAPH, *_DEVICE, *_SHAPE, *_SETTING))
add_estimates(_LAYOUT)
NAMES = tuple(_LAYOUT.names)
_NO_PROFILE = Profile(*[0.0] * len(Profile._fields))
_SLOW = TRANSCENDENTAL | {"div", "sqrt"}


@lru_cache(maxsize=4096)
def _operator_features(computation: Computation, heads: int, depth: int) -> tuple[int, ...]:
    width, vector = heads * depth, vector_length(computation, depth, 16)
    items = {"full": width, "head": heads, "depth": depth, "scalar": 1}
    size = dict.fromkeys(("col", "edge", "row", "all"), 0)
    loads, narrow = size.copy(), 0
    for at, spread, dtype in computation.inputs:
        at = "col" if at == "third" else at
        size[at] += items[spread] * ITEM_BYTES[dtype]
        loads[at] += 1
        narrow += at in ("col", "edge") and spread in ("head", "scalar")
    names = steps(computation.expr)
    results = heads if computation.reduce == "dot" else width
    return (
        *(size["col"], size["edge"], size["row"], results * ITEM_BYTES[computation.out_dtype]),
        *(loads["col"], loads["edge"], narrow, len(names), sum(name in _SLOW for name in names)),
        *(computation.reduce in ("max", "min"), computation.ties != "none"),
        ITEM_BYTES[computation.real],
        # The passes that the sort-free form needs after its kernel.
        (computation.reduce != "sum") + (computation.out_dtype != computation.real),
        *(computation.reduce == "dot", heads, width, vector, width // vector),
    )


def problem_features(problem: Problem, gpu: Gpu) -> list[float]:
    operator = _operator_features(*problem[:3])
    (col_bytes, edge_bytes, row_bytes, out_bytes), loads = operator[:4], operator[-1]
    rows, cols, edges = problem[3:6]
    profile, sms = problem.profile or _NO_PROFILE, gpu.sms
    results = edges if problem.computation.per_edge else rows
    traffic = cols * col_bytes + edges * (edge_bytes + 4) + rows * row_bytes + results * out_bytes
    return [
        *operator,
        *(edges / sms, rows / sms, edges * loads / sms, rows * loads / sms),
        *(edges / rows, edges / cols if cols else 0),
        *(cols * col_bytes / gpu.l2_bytes, traffic / gpu.l2_bytes),
        *(problem.in_order, problem.cols_in_order, problem.is_sorted),
        0 if problem.in_order else edge_bytes,
        *(*profile, profile.max_degree * sms / edges),
        *(gpu.capability, sms, gpu.l2_bytes),
    ]


@cache
def menu_features(menu: Menu) -> tuple[np.ndarray, np.ndarray]:
    """A column for each shape, and a column for each setting."""
    shapes = [
        (
            *(form == "row", lanes, split, packs, unroll, lanes * split),
            *(menu.fit / (lanes * packs), packs * unroll, split * unroll),
        )
        for form, lanes, split, packs, unroll in menu.shapes
    ]
    return np.array(shapes, np.float32).T, np.array(menu.settings, np.float32).T


class Candidates(Table):
    """The features of some schedules for one problem."""

    def __init__(self) -> None:
        super().__init__(_LAYOUT)
        starts = map(NAMES.index, (_SHAPE[0], _SETTING[0], NAMES[_LAYOUT.num_given]))
        self._problem, self._shapes, self._settings, _ = np.split(self.values, list(starts))

    def pose(self, problem: Problem, gpu: Gpu) -> None:
        self._problem[...] = np.array(problem_features(problem, gpu), np.float32)[:, None]

    def offer(self, shapes: np.ndarray, settings: np.ndarray) -> None:
        """Takes the features of a whole table of cells. One column serves all."""
        self._shapes[...], self._settings[...] = shapes, settings

    def batches(self, menu: Menu, schedules: Iterable[Schedule]) -> Iterator[int]:
        """Fills in any number of schedules, as many at a time as fit, and yields that number."""
        cells = np.array([menu.cells[schedule] for schedule in schedules])
        shapes, settings = menu_features(menu)
        for start in range(0, len(cells), COLUMNS):
            i, j = cells[start : start + COLUMNS].T
            self._shapes[:, : len(i)], self._settings[:, : len(j)] = shapes[:, i], settings[:, j]
            yield len(i)
