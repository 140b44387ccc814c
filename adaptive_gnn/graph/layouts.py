"""The three orders in which a kernel can read a graph's edges: as given, in buckets, or sorted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device.launcher import addresses_of
from adaptive_gnn.graph.buckets import Buckets, fill_buckets
from adaptive_gnn.graph.graph import Graph, other_side


class Layout(NamedTuple):
    addresses: Sequence[int]
    """Of the offsets, rows, columns, edge ids and tasks; 0 for those that there are not."""
    arrays: Sequence[Tensor | None]
    """What holds that memory."""
    num_tasks: int | None = None

    @property
    def is_permuted(self) -> bool:
        return self.addresses[3] != 0


def given_order(graph: Graph, side: str, has_columns: bool) -> Layout:
    """The edges as they are. ``side`` is the end that the kernel calls a row."""
    columns = graph.ids(other_side(side)).values if has_columns else None
    arrays = (None, graph.ids(side).values, columns, None, None)
    return Layout(addresses_of(arrays), arrays)


def buckets_of(
    graph: Graph, power: float, real: torch.dtype, drops_loops: bool, lists_edges: bool
) -> Buckets:
    """The edges grouped by either end, with this power of each destination's degree."""
    key = (power, real, drops_loops, lists_edges)
    buckets = graph.buckets.get(key)
    if buckets is None:
        buckets = graph.buckets[key] = fill_buckets(graph, *key)
    return buckets


def sorted_order(
    graph: Graph, side: str, has_columns: bool, cuts: tuple[int, int] | None
) -> Layout:
    """By row, and within a row as given. Tasks are listed for a schedule's chunk and window."""
    ids, tasks = graph.ids(side), graph.tasks(side, *cuts) if cuts else None
    columns = graph.sorted_neighbours(side) if has_columns else None
    arrays = (ids.offsets(graph.rows(side)), ids.as_rows, columns, ids.order(), tasks)
    return Layout(addresses_of(arrays), arrays, None if tasks is None else len(tasks))
