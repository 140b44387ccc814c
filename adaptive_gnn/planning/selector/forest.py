"""Scores candidates with LightGBM's trees, without LightGBM.

Nothing here knows what the features mean, so any choice among candidates can use it.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptive_gnn.planning.selector.table import COLUMNS, Table


class Tree(NamedTuple):
    """As LightGBM stores it: values up to the threshold go left, and child ``~i`` is leaf ``i``."""

    split_feature: list[int]
    threshold: list[float]
    left_child: list[int]
    right_child: list[int]
    leaf_value: list[float]

    def check(self, width: int) -> None:
        """The walk trusts its input."""
        splits = len(self.split_feature)
        children = self.left_child + self.right_child
        every_node_once = [*range(-splits - 1, 0), *range(1, splits)] if splits else []
        if (
            [len(field) for field in self[1:]] != [splits] * 3 + [splits + 1]
            or sorted(children) != every_node_once
            or not set(self.split_feature) <= set(range(width))
        ):
            raise ValueError("a tree is malformed")


def _rounded_down(thresholds: Sequence[float]) -> np.ndarray:
    """To float32, so that every float32 goes the way that it does in LightGBM."""
    exact, limit = np.array(thresholds, np.float64), np.finfo(np.float32).max
    nearest = exact.clip(-limit, limit).astype(np.float32)
    return np.where(nearest > exact, np.nextafter(nearest, -limit), nearest)


class Forest:
    """For one thread at a time."""

    def __init__(self, trees: Sequence[Tree], width: int) -> None:
        from adaptive_gnn.device.host.compiler import compile_kernel
        from adaptive_gnn.planning.selector.walk import walk_module

        roots: list[int] = []
        joined: list[list] = [[] for _ in Tree._fields]
        for tree in trees:
            tree.check(width)
            splits, leaves = len(joined[0]), len(joined[-1])
            roots.append(splits if tree.threshold else ~leaves)
            lefts, rights = ([c + splits if c >= 0 else c - leaves for c in cs] for cs in tree[2:4])
            parts: list[list] = [tree.split_feature, tree.threshold, lefts, rights, tree.leaf_value]
            for whole, part in zip(joined, parts, strict=True):
                whole += part
        fields = (roots, joined[0], _rounded_down(joined[1]), *joined[2:])
        types = (np.int64, np.int64, np.float32, np.int64, np.int64, np.float32)
        self._width, self._scores = width, np.empty(COLUMNS, np.float32)
        self._arrays = [
            self._scores,
            *(np.array(field, dtype) for field, dtype in zip(fields, types, strict=True)),
            *(np.empty((len(joined[-1]) + 1, 2), np.int64) for _ in range(2)),  # the walk's queues
        ]
        self._words = array("Q", [len(roots), *(values.ctypes.data for values in self._arrays)])
        self._walk = compile_kernel(walk_module, COLUMNS)

    def scores(self, table: Table, count: int) -> np.ndarray:
        """Of the first ``count`` columns, whose given features are filled in."""
        if len(table.values) != self._width:
            raise ValueError(f"expected {self._width} features, got {len(table.values)}")
        table.derive(count)
        self._walk(self._words.buffer_info()[0], table.address, 2**count - 1)
        return self._scores[:count].copy()
