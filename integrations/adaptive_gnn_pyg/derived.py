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

from adaptive_gnn.capture.eligibility import glance, index_obstacle
from adaptive_gnn.device import scope
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import repays_caching, unwrap

_T = TypeVar("_T")


def _metadata(edge_index: Any) -> tuple[Any, ...] | None:
    if type(edge_index) is not EdgeIndex:
        return None
    return edge_index.sparse_size(), edge_index.sort_order, edge_index.is_undirected


class _Template:
    """An ``edge_index`` of which each caller gets a copy that the structure cache knows already."""

    def __init__(self, edge_index: Any, usage: Usage) -> None:
        data = unwrap(edge_index)
        self._metadata, self._dtype = _metadata(edge_index), data.dtype
        self._rows = records.identify(data, usage)
        self._ids = publish(torch.stack([row.ids.values for row in self._rows]))
        for row, values in zip(self._rows, self._ids, strict=True):
            row.ids.values = values  # so that they are kept once

    def copy(self) -> Tensor:
        copy = self._ids.to(self._dtype, copy=True)
        records.remember_pair(copy, self._rows)
        if step := scope.current():
            step.declare_static(copy)
        if self._metadata is None:
            return copy
        size, order, undirected = self._metadata
        indexed: Tensor = EdgeIndex(
            copy, sparse_size=size, sort_order=order, is_undirected=undirected
        )
        return indexed


class Recognised:
    """A recognised ``edge_index``."""

    def __init__(self, edge_index: Any) -> None:
        self.data: Tensor = unwrap(edge_index)
        self.src, self.dst = records.lookup_pair(self.data)
        self._key = (self.src.ids, _metadata(edge_index))
        self._edge_index = edge_index

    def num_nodes(self, given: Any) -> int:
        if given is not None:
            return int(given)
        if type(self._edge_index) is EdgeIndex:
            return int(max(self._edge_index.get_sparse_size()))
        return max(self.src.ids.highest, self.dst.ids.highest) + 1

    def check_range(self, num_nodes: int) -> None:
        self.src.ids.check(num_nodes, "'edge_index'")
        self.dst.ids.check(num_nodes, "'edge_index'")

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
        template = self.private((name, loops), lambda: _Template(make(), self.dst.ids.usage))
        copy = template.copy()
        ends = (self.src.ids, self.dst.ids)
        bounds = [math.inf if ids.lowest < 0 else ids.highest + 1 for ids in ends]
        records.vouch(unwrap(copy), bounds, loops)
        return copy


def recognise(edge_index: Any) -> Recognised | None:
    """The ``edge_index``, if caching repays. None is no fallback: no messages are passed here."""
    data = unwrap(edge_index)
    if type(data) is not Tensor or data.dim() != 2 or data.shape[0] != 2:
        return None
    if not repays_caching(data) or data.shape[1] == 0:
        return None
    return None if index_obstacle(data, dims=2) else Recognised(edge_index)


def _check_range(edge_index: Any, num_nodes: Any) -> None:
    data = unwrap(edge_index)
    if not index_obstacle(data, dims=2) and data.shape[0] == 2:
        edges = Recognised(edge_index)
        edges.check_range(edges.num_nodes(num_nodes))


@contextmanager
def range_checked(edge_index: Any, num_nodes: Any) -> Iterator[None]:
    """Names a bad id: before stock code faults on a GPU, or once it has failed on the CPU."""
    data = unwrap(edge_index)
    if type(data) is Tensor and not data.is_cpu:
        record = glance(data, 2)
        if record is not None and max(record.bounds) > (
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
    if seen := glance(unwrap(edge_index), 2):
        policy.note_use(seen.own_usage, "self loops")
        made = result[0]
        is_plain = type(made) is Tensor and torch._C._has_storage(made)
        if is_plain and (num_nodes is None or type(num_nodes) is int):
            records.vouch(made, seen.bounds, max(seen.bounds) if num_nodes is None else num_nodes)
    return result
