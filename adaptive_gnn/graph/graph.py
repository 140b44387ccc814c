"""The graph that operators run on."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device import devices, scope, streams
from adaptive_gnn.graph import handles
from adaptive_gnn.graph.clusters import order_by_cluster
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids
from adaptive_gnn.graph.profile import Profile, measure_profile
from adaptive_gnn.graph.survey import expand_offsets, survey
from adaptive_gnn.graph.usage import Usage

_T = TypeVar("_T")

_MAX_THIRDS = 8


def other_side(side: str) -> str:
    return "u" if side == "v" else "v"


class Graph:
    """Directed edges from ``num_src`` sources to ``num_dst`` destinations.

    A graph validates and copies its ids, and never changes. Edges keep the order in which they
    were given, and may repeat. Sorted forms are built on first use and kept.
    """

    num_src: int
    num_dst: int
    num_edges: int
    device: torch.device

    # The rest is for the package alone.
    src: Ids | None
    dst: Ids
    usage: Usage
    handle: Tensor
    device_index: int
    index_dtype: torch.dtype
    is_refillable: bool
    dropped: Tensor | None
    """In a refillable graph, true for the edges that only keep their places."""
    third: Ids | None = None
    num_third = 0
    plans: dict[Any, Any]
    checked_calls: dict[Any, Any]
    buckets: dict[Any, Any]
    derived: dict[Any, Any]
    """Further structure, which must not refer back to the graph."""
    of_thirds: dict[Any, Any]
    """Likewise what depends on a third index, and so is not shared by :meth:`with_third`."""

    def __init__(self) -> None:
        raise TypeError("make a Graph with Graph.from_edges, Graph.from_csc or Graph.from_csr")

    @classmethod
    def from_edges(
        cls, src: Tensor, dst: Tensor, num_src: int | None = None, num_dst: int | None = None
    ) -> Graph:
        """Edge ``i`` runs from ``src[i]`` to ``dst[i]``.

        The graph is square unless both sizes are given; with neither, it just holds the ids.
        """
        src, dst = checks.index(src, "src"), checks.index(dst, "dst")
        if src.shape != dst.shape:
            raise ValueError(f"src and dst must be equally long, got {len(src)} and {len(dst)}")
        if src.device != dst.device:
            raise ValueError(f"src is on {src.device}, but dst is on {dst.device}")
        sources, destinations = survey(torch.stack([src, dst]))
        if num_src is None and num_dst is None:
            num_src = max(sources.highest, destinations.highest, -1) + 1
        rows = None if num_dst is None else checks.size(num_dst, "num_dst")
        cols = checks.size(rows if num_src is None else num_src, "num_src")
        rows = cols if rows is None else rows
        sources.check(cols, "src")
        destinations.check(rows, "dst")
        return cls.of_ids(sources, destinations, cols, rows)._published()

    @classmethod
    def from_csc(cls, indptr: Tensor, indices: Tensor, num_src: int | None = None) -> Graph:
        """``indices[indptr[v]:indptr[v + 1]]`` are the sources of the edges into ``v``."""
        dst, src, num_dst, num_src = _decompress(indptr, indices, num_src, "num_src")
        return cls.of_ids(src, dst, num_src, num_dst)._published()

    @classmethod
    def from_csr(cls, indptr: Tensor, indices: Tensor, num_dst: int | None = None) -> Graph:
        """``indices[indptr[u]:indptr[u + 1]]`` are the destinations of the edges out of ``u``."""
        src, dst, num_src, num_dst = _decompress(indptr, indices, num_dst, "num_dst")
        return cls.of_ids(src, dst, num_src, num_dst)._published()

    def to(self, device: torch.device | str | int) -> Graph:
        """The same graph on another device."""
        devices.current_stream(self.device_index)
        dst = self.dst.values.to(device)
        if dst.device == self.device:
            return self
        return self.from_edges(self.ids("u").values.to(device), dst, self.num_src, self.num_dst)

    def __repr__(self) -> str:
        return (
            f"Graph(num_src={self.num_src}, num_dst={self.num_dst}, "
            f"num_edges={self.num_edges}, device='{self.device}')"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        edges = (self.ids("u").values, self.dst.values)
        return type(self).from_edges, (*edges, self.num_src, self.num_dst)

    @classmethod
    def of_ids(cls, src: Ids | None, dst: Ids, num_src: int, num_dst: int) -> Graph:
        """From ids that are in range. A graph for scatter has no sources."""
        if scope.active and (step := scope.padded()):
            for ids, size in ((src, num_src), (dst, num_dst)):
                if ids and not ids.is_refillable and step.padding.is_padded(size):
                    step.obstruct(scope.UNPADDED.format("a graph that stays the same"))
        if src and src.is_refillable and not dst.is_refillable:
            dst = src.like(dst.values, dst.highest)
        elif src and dst.is_refillable and not src.is_refillable:
            src = dst.like(src.values, src.highest)
        if max(num_src, num_dst) >= NARROW_LIMIT or (src and src.values.dtype != dst.values.dtype):
            src, dst = src and src.widened(), dst.widened()
        graph = object.__new__(cls)
        graph.num_src, graph.num_dst, graph.num_edges = num_src, num_dst, dst.count
        graph.device, graph.device_index = dst.values.device, dst.values.get_device()
        graph.src, graph.dst, graph.index_dtype = src, dst, dst.values.dtype
        graph.usage, graph.is_refillable = dst.usage, dst.is_refillable
        graph.dropped = src.dropped if src and dst.dropped is None else dst.dropped
        graph.plans, graph.checked_calls, graph.buckets, graph.derived = {}, {}, {}, {}
        graph.of_thirds = {}
        return graph

    def with_third(self, ids: Ids, size: int) -> Graph:
        """The same edges, each with an id in ``[0, size)`` as its side ``w``.

        The caller has checked the range. If either is refillable, the result is.
        """
        outlives_ids = ids.is_refillable and not self.is_refillable
        cache, key = (ids.derived, (self, size)) if outlives_ids else (self.of_thirds, (ids, size))
        graph: Graph | None = cache.get(key)
        if graph is None:
            if len(cache) >= _MAX_THIRDS:
                cache.clear()
            graph = cache[key] = self._joined(ids, size)
        return graph

    def _joined(self, third: Ids, size: int) -> Graph:
        if third.count != self.num_edges or third.values.device != self.device:
            raise ValueError(f"{third.count} ids on {third.values.device} do not fit {self}")
        src, dst = self.src, self.dst
        if third.is_refillable or self.is_refillable:
            maker = dst if self.is_refillable else third
            third = maker.like(third.values, third.highest)  # a cache of the given ids may hold it
            if not self.is_refillable:
                src = src and maker.like(src.values, src.highest)
                dst = maker.like(dst.values, dst.highest)
        if size >= NARROW_LIMIT or third.values.dtype != dst.values.dtype:
            assert self.dropped is None  # widening would lose the padding
            src, dst, third = src and src.widened(), dst.widened(), third.widened()
        graph = Graph.of_ids(src, dst, self.num_src, self.num_dst)
        graph.third, graph.num_third = third, size
        if dst is self.dst:
            graph.derived, graph.buckets = self.derived, self.buckets
        return graph

    def turned(self) -> Graph:
        """With the third ids as destinations, and the destinations as third ids."""
        graph: Graph | None = self.of_thirds.get("turned")
        if graph is None:
            rows: Any = self.third
            if self.dropped is not None:
                rows = rows.without(self.dropped, self.num_third)
            graph = Graph.of_ids(self.src, rows, self.num_src, self.num_third)
            graph.third, graph.num_third = self.dst, self.num_dst
            graph.usage = self.usage
            self.of_thirds["turned"] = graph
        return graph

    def _published(self) -> Graph:
        streams.share(self.device_index)
        self.usage.is_familiar = True
        self.handle = handles.issue(self)
        return self

    def kept(self, key: Hashable, make: Callable[[Graph], _T]) -> _T:
        """Structure that is derived from the graph once."""
        if key not in self.derived:
            self.derived[key] = self.dst.made(lambda: make(self))
        kept: _T = self.derived[key]
        return kept

    def ids(self, side: str) -> Ids:
        ids = self.dst if side == "v" else self.third if side == "w" else self.src
        assert ids is not None
        return ids

    def rows(self, side: str) -> int:
        if side == "v":
            return self.num_dst
        return self.num_src if side == "u" else self.num_third if side == "w" else self.num_edges

    def sorted_neighbours(self, side: str) -> Tensor:
        """The other end of each edge, with the edges sorted by ``side``."""
        others, order = self.ids(other_side(side)).values, self.ids(side).order()
        if order is None:
            return others
        return self.kept(("neighbours", side), lambda _: others.index_select(0, order))

    def thirds(self, side: str | None) -> Tensor:
        """The third ids, with the edges sorted by ``side``, or as given."""
        values, order = self.ids("w").values, self.ids(side).order() if side else None
        if order is None:
            return values
        kept: Tensor | None = self.of_thirds.get(side)
        if kept is None:
            kept = self.of_thirds[side] = self.dst.made(lambda: values.index_select(0, order))
        return kept

    def cluster(self, side: str) -> None:
        """Looks for a better order than that of their ids in which a GPU can take the rows."""
        self.kept(("visits", side), lambda _: order_by_cluster(self, side))

    def visits(self, side: str) -> Tensor | None:
        return self.derived.get(("visits", side))

    def tasks(self, side: str, chunk: int, window: int) -> Tensor | None:
        """For the row kernels, which without a list take the rows by id."""
        visits = self.visits(side)
        if visits is None and not window:
            return None
        return self.ids(side).tasks(self.rows(side), chunk, window or 1, visits)

    def profile(self, side: str) -> Profile:
        rows = (self.ids(side), self.rows(side), self.src if side == "v" else self.dst)
        return self.kept(("profile", side), lambda _: measure_profile(*rows, self.visits(side)))


def _decompress(
    indptr: Tensor, indices: Tensor, size: int | None, size_name: str
) -> tuple[Ids, Ids, int, int]:
    indptr, indices = checks.index(indptr, "indptr"), checks.index(indices, "indices")
    if indptr.device != indices.device:
        raise ValueError(f"indptr is on {indptr.device}, but indices is on {indices.device}")
    rows = expand_offsets(survey(indptr[None])[0], len(indices), "indptr")
    size = len(indptr) - 1 if size is None else checks.size(size, size_name)
    (cols,) = survey(indices[None])
    cols.check(size, "indices")
    return rows, cols, len(indptr) - 1, size
