"""Keeps what PyG derives from an ``edge_index``, for as long as that is unchanged."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from adaptive_gnn.device import scope
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import cache
from adaptive_gnn.graph.ids import building
from adaptive_gnn_pyg import bypass, eligibility, sightings

_T = TypeVar("_T")


def _metadata(edge_index: Any) -> tuple[Any, ...] | None:
    if type(edge_index) is not EdgeIndex:
        return None
    return edge_index.sparse_size(), edge_index.sort_order, edge_index.is_undirected


class _Template:
    """An ``edge_index`` of which each caller gets a copy that the structure cache knows already."""

    def __init__(self, edge_index: Any) -> None:
        data = eligibility.unwrap(edge_index)
        self._metadata, self._dtype = _metadata(edge_index), data.dtype
        self._rows = cache.identify(data)
        self._ids = publish(torch.stack([row.ids.values for row in self._rows]))
        for row, values in zip(self._rows, self._ids, strict=True):
            row.ids.values = values  # so that they are kept once
        self.copies = 0

    def copy(self) -> Tensor:
        self.copies += 1
        copy = self._ids.to(self._dtype, copy=True)
        cache.remember_pair(copy, self._rows)
        if step := scope.current():
            step.declare_static(copy)
        if self._metadata is None:
            return copy
        size, order, undirected = self._metadata
        indexed: Tensor = EdgeIndex(
            copy, sparse_size=size, sort_order=order, is_undirected=undirected
        )
        return indexed


class Edges:
    """A recognised ``edge_index``."""

    def __init__(self, edge_index: Any) -> None:
        self.data: Tensor = eligibility.unwrap(edge_index)
        self.src, self.dst = cache.lookup_pair(self.data)
        self._key = (self.src.ids, _metadata(edge_index))
        self._edge_index = edge_index

    def num_nodes(self, given: Any) -> int:
        if given is not None:
            return int(given)
        if type(self._edge_index) is EdgeIndex:
            return int(max(self._edge_index.get_sparse_size()))
        return max(self.src.ids.highest, self.dst.ids.highest) + 1

    def check_range(self, num_nodes: int) -> None:
        eligibility.check_range(self.src, num_nodes)
        eligibility.check_range(self.dst, num_nodes)

    def private(self, key: Any, make: Callable[[], _T]) -> _T:
        """A value that depends on the ids alone, and that the caller does not hand on."""
        value: _T | None = self.dst.derived.get((self._key, key))
        if value is None:
            with building(self.data):
                value = make()
            self.dst.keep((self._key, key), value)
        return value

    def made(self, name: str, loops: int, make: Callable[[], Tensor]) -> Tensor:
        """A new ``edge_index`` of these edges and the loops of so many nodes."""
        template = self.private((name, loops), lambda: _Template(make()))
        # A mini-batch comes back for each layer, and is no more familiar for that.
        seen = sightings.recall(self.data)
        count = template.copies + (seen.count if seen and template.copies else 0)
        copy = template.copy()
        ends = (self.src.ids, self.dst.ids)
        bounds = [math.inf if ids.lowest < 0 else ids.highest + 1 for ids in ends]
        sightings.vouch(eligibility.unwrap(copy), bounds, loops, count)
        return copy


def recognise(edge_index: Any) -> Edges | None:
    """None for what is left to stock code, which is no fallback: no messages are passed here."""
    data = eligibility.unwrap(edge_index)
    if type(data) is not Tensor or data.dim() != 2 or data.shape[0] != 2:
        return None
    if not bypass.repays_caching(data) or data.shape[1] == 0:
        return None
    return None if eligibility.index_obstacle(data, dims=2) else Edges(edge_index)


def _check_range(edge_index: Any, num_nodes: Any) -> None:
    data = eligibility.unwrap(edge_index)
    if not eligibility.index_obstacle(data, dims=2) and data.shape[0] == 2:
        edges = Edges(edge_index)
        edges.check_range(edges.num_nodes(num_nodes))


@contextmanager
def range_checked(edge_index: Any, num_nodes: Any) -> Iterator[None]:
    """Names a bad id: before stock code faults on a GPU, or once it has failed on the CPU."""
    data = eligibility.unwrap(edge_index)
    if type(data) is Tensor and not data.is_cpu:
        seen = sightings.sight(data, 2)
        if seen is not None and max(seen.bounds) > (
            sys.maxsize if num_nodes is None else num_nodes
        ):
            _check_range(edge_index, num_nodes)
    try:
        yield
    except (IndexError, RuntimeError):
        if type(data) is Tensor and data.is_cpu:
            _check_range(edge_index, num_nodes)
        raise


def vouch_for_stock(edge_index: Any, result: Any, num_nodes: Any) -> Any:
    """Counts a call that stock code has served, and spares its ``result`` a range check."""
    seen = sightings.sight(eligibility.unwrap(edge_index), 2)
    if seen is not None:
        seen.count += 1
        made = result[0]
        is_plain = type(made) is Tensor and torch._C._has_storage(made)
        if is_plain and (num_nodes is None or type(num_nodes) is int):
            sightings.vouch(made, seen.bounds, max(seen.bounds) if num_nodes is None else num_nodes)
    return result
