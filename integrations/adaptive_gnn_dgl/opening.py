"""A new graph among the arguments of a replayed step, taken apart into tensors and put together."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterator, MutableMapping
from typing import Any, NamedTuple

from dgl.frame import Column, Frame, Scheme, _LazyIndex
from torch import Tensor

from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import core, relations
from adaptive_gnn_dgl.refilled_index import RefilledIndex
from adaptive_gnn_dgl.relations import Ends

_DERIVED = frozenset(
    {
        *("_graph", "_node_frames", "_edge_frames", "_ntypes", "_etypes", "_canonical_etypes"),
        *("_srctypes_invmap", "_dsttypes_invmap", "_is_unibipartite", "_etypes_invmap"),
        "_etype2canonical",
    }
)
"""The attributes of a graph that follow from its types, sizes, edges and features."""


class Unread(NamedTuple):
    """A column that DGL has yet to gather, move or cast."""

    storage: Tensor
    rows: Any
    device: Any
    dtype: Any


def _described(column: Any) -> Tensor | Unread:
    rows = column.index
    if rows is None and column.device is None and column.deferred_dtype is None:
        values: Tensor = column.storage
        return values
    rows = tuple(rows._indices) if type(rows) is _LazyIndex else rows
    return Unread(column.storage, rows, column.device, column.deferred_dtype)


def _column(value: Tensor | Unread) -> Any:
    if isinstance(value, Tensor):
        return Column(value)
    storage, rows, device, dtype = value
    rows = _LazyIndex([*rows]) if type(rows) is tuple else rows
    return Column(storage, Scheme(tuple(storage.shape[1:]), storage.dtype), rows, device, dtype)


class Columns(MutableMapping[Any, Any]):
    """Those of a frame, none of which is read by this."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame

    def __getitem__(self, name: Any) -> Tensor | Unread:
        return _described(self.frame._columns[name])

    def __setitem__(self, name: Any, value: Tensor | Unread) -> None:
        self.frame._columns[name] = _column(value)

    def __delitem__(self, name: Any) -> None:
        del self.frame._columns[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.frame._columns)

    def __len__(self) -> int:
        return len(self.frame._columns)


def _frames(graph: Any) -> list[Any]:
    return [*graph._node_frames, *graph._edge_frames]


class Parts:
    """``tree`` holds all that a step can learn of the graph."""

    def __init__(self, graph: Any, given: relations.Given) -> None:
        self._graph, self._given = graph, given
        frames = _frames(graph)
        names = tuple(graph._ntypes), tuple(graph._canonical_etypes), len(graph._srctypes_invmap)
        self.tree = (
            repr((names, given.form)),
            tuple([frame._num_rows for frame in graph._node_frames]),
            tuple([ends[:2] for ends in given.edges]),
            tuple([tuple(Columns(frame).items()) for frame in frames]),
            tuple([(*frame._initializers.items(), frame._default_initializer) for frame in frames]),
            tuple([item for item in vars(graph).items() if item[0] not in _DERIVED]),
        )

    def tables(self) -> list[Columns]:
        return [*map(Columns, _frames(self._graph))]

    def fetched(self) -> set[tuple[int, Any]]:
        """The columns that have left the host since, each with the number of its frame."""
        found = set()
        for number, (named, frame) in enumerate(
            zip(self.tree[3], _frames(self._graph), strict=False)
        ):
            for name, before in named:
                if isinstance(before, Unread) and before.storage.is_cpu and name in frame:
                    now = frame._columns[name]
                    if type(now) is Column and isinstance(_described(now), Tensor):
                        found.add((number, name))
        return found

    def assembled(self, tree: Any) -> Any:
        """A graph with the tensors and sizes of another tree."""
        _, sizes, pairs, columns, _, attributes = tree
        graph, given = copy.copy(self._graph), self._given
        if any(pair[0] is not ends.src for pair, ends in zip(pairs, given.edges, strict=True)):
            edges = [Ends(*pair) for pair in pairs]
            graph._graph = RefilledIndex(graph._graph, sizes, given._replace(edges=edges))
        frames = []
        for old, named, count in zip(
            _frames(graph), columns, (*sizes, *(src.shape[0] for src, _ in pairs)), strict=True
        ):
            frames.append(frame := copy.copy(old))
            frame._columns = {name: _column(value) for name, value in named}
            frame._num_rows = count
        graph._node_frames, graph._edge_frames = frames[: len(sizes)], frames[len(sizes) :]
        vars(graph).update(attributes)
        return graph


def _is_cheap_to_move(column: Any) -> bool:
    """DGL moves a batch's features only when they are read, which may be in a local scope."""
    return column.index is None and policy.moves_ahead(column.storage)


def parts_of(graph: Any, wanted: Container[tuple[int, Any]]) -> Parts | None:
    """None for one that can only be known by its identity."""
    if type(graph) not in core.GRAPHS or (given := relations.given(graph._graph)) is None:
        return None
    for number, frame in enumerate(_frames(graph)):
        if type(frame) is not Frame:
            return None
        for name, column in frame._columns.items():
            if type(column) is not Column:
                return None
            is_moving = column.device is not None and _is_cheap_to_move(column)
            if is_moving or (number, name) in wanted:
                frame[name]  # which reads it
    return Parts(graph, given)
