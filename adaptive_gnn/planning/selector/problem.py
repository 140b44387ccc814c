"""What a selector is told, and which problems share a decision."""

from __future__ import annotations

from functools import lru_cache
from math import log2
from typing import NamedTuple

import xxhash

from adaptive_gnn.graph.profile import Profile
from cupy_kernels.computation import Computation

KINDS = ("reused", "once", "grouped", "map", "dot")
"""Aggregations on a graph that comes back, on one that may not, and on the buckets of such a one;
the two per-edge operators."""


class Problem(NamedTuple):
    """The host knows all but the profile without waiting for the device."""

    computation: Computation
    heads: int
    depth: int
    num_rows: int
    num_cols: int
    num_edges: int
    in_order: bool
    """The edges were given in order of their rows, so edge operands are read in sequence."""
    cols_in_order: bool
    is_sorted: bool
    """The order by rows, or the way to it, is known already."""
    reused: bool
    """The graph repays any preparation, and the answer to an aggregation must be a row form."""
    profile: Profile | None = None
    """Only for an aggregation on a reused graph, and only if a model reads it."""
    is_grouped: bool = False
    """A new graph's edges lie by rows, but nothing else is known of them and no task is listed."""

    @property
    def kind(self) -> str:
        if self.computation.per_edge:
            return "dot" if self.computation.reduce == "dot" else "map"
        return "reused" if self.reused else "grouped" if self.is_grouped else "once"

    def as_grouped(self) -> Problem:
        return self._replace(
            cols_in_order=False, is_sorted=True, reused=False, profile=None, is_grouped=True
        )

    def likeness(self) -> tuple:
        """Equal for similar graphs: sizes count to a factor of 2, or of 1.4 with a profile."""
        rows, cols, edges = self[3:6]
        if (profile := self.profile) is None:
            sizes = edges.bit_length(), (4 * edges // rows).bit_length(), cols.bit_length()
            return self[:3], self[6:10], (*sizes, True) if self.is_grouped else sizes
        hub, spread, empty, near, far, sectors = profile
        return (
            self[:3],
            self.in_order,
            ((edges * edges).bit_length(), (rows * rows).bit_length(), (cols * cols).bit_length()),
            (int(log2(hub)), int(2 * log2(1 + spread)), int(4 * empty)),
            (int(5 * near), int(5 * far), int(5 * sectors)),
        )


_spelled = lru_cache(maxsize=4096)(repr)


def digest(likeness: tuple) -> str:
    """A name that is the same in every process."""
    return xxhash.xxh3_64_hexdigest(f"{_spelled(likeness[0])}{likeness[1:]}".encode())
