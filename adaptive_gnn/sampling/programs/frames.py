"""The structure of a program's matrices: the whole graph, a frontier's columns, a selection.

A value has a row for each item on one *side* of a frame: ``edge``, ``src``, ``dst`` or ``layer``.
Below the whole graph, a frame holds a group of mini-batches, which share no item.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import Ids, building
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import Edges
from adaptive_gnn.sampling.programs import columns
from adaptive_gnn.sampling.programs.type_ranges import Types
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.work import Frontier

IN_PLACE, TABLE, SORTED = "CSC in place", "COO, compacted by a table", "COO, compacted by sorting"
"""The layouts of a frontier's columns. Each gives the same results."""


def _trusted(values: Tensor, size: int, ascending: bool) -> Ids:
    return Ids(values, 0, size - 1 if len(values) else -1, ascending)


class Frame(ABC):
    def __init__(self, lists: Adjacency) -> None:
        self.lists = lists
        """The graph's in-edges, without edge ids."""
        self._graphs: dict[tuple[str, str, bool], Graph] = {}

    @abstractmethod
    def size(self, side: str) -> int: ...

    @abstractmethod
    def links(self, side: str, to: str) -> Tensor:
        """For each item of ``side``, its source, destination or mini-batch."""

    @abstractmethod
    def ids(self, side: str) -> Tensor | None:
        """The graph's id of each item; None if that is its place."""

    def graph(self, side: str, per: str, both_ends: bool = False) -> Graph:
        """For the operators: an edge for each item of ``side``, which leads to its ``per``."""
        if (side, per, both_ends) not in self._graphs:
            other, rows = "dst" if per == "src" else "src", self.size(per)
            src, cols = None, self.size(other) if both_ends else 0
            if both_ends:
                src = _trusted(self.links(side, other), cols, other == "dst")
            dst = _trusted(self.links(side, per), rows, per != "src")
            self._graphs[side, per, both_ends] = Graph.of_ids(src, dst, cols, rows)
        return self._graphs[side, per, both_ends]


class Whole(Frame):
    """Every node is a source and a destination. The edges are in the order of their positions."""

    def __init__(self, lists: Adjacency, types: Types | None = None) -> None:
        super().__init__(Adjacency(lists.offsets, lists.neighbours, None, lists.num_cols))
        self.lists.max_degree, self._edge_ids = lists.max_degree, lists.edge_ids
        self.types = types

    def size(self, side: str) -> int:
        return {"edge": self.lists.num_edges, "layer": 1}.get(side, self.lists.num_rows)

    def links(self, side: str, to: str) -> Tensor:
        if to == "layer":
            return self.lists.offsets.new_zeros(self.size(side))
        return self.lists.neighbours if to == "src" else self.lists.rows

    def ids(self, side: str) -> Tensor | None:
        return self._edge_ids if side == "edge" else None

    def graph(self, side: str, per: str, both_ends: bool = False) -> Graph:
        with building(self.lists.offsets):  # it is kept for all mini-batches
            return super().graph(side, per, both_ends)


class Part(Frame):
    """Its destinations are a frontier. Its sources are the nodes with an edge in it, by key."""

    layout = SORTED

    def __init__(self, whole: Whole, frontier: Frontier) -> None:
        super().__init__(whole.lists)
        self.whole, self.frontier, self.stride = whole, frontier, max(whole.lists.num_cols, 1)

    @property
    @abstractmethod
    def edges(self) -> Edges:
        """Their ids are positions in ``lists``; ``ids`` gives the graph's own."""

    def edge_keys(self) -> Tensor:
        """``mini-batch * nodes + source`` for each edge."""
        return self.edges.neighbours.add(self.links("edge", "layer"), alpha=self.stride)

    @cached_property
    def _numbered(self) -> tuple[Tensor, Tensor]:
        """The keys of the sources, and the place among them of each edge's."""
        keys = self.edge_keys()
        slots = self.size("layer") * self.stride
        if self.layout == SORTED and not policy.numbers_directly(slots, len(keys)):
            return keys.unique(return_inverse=True)
        marks = columns.new_marks(self.lists, self.frontier).index_fill_(0, keys, True)
        found, table = marks.nonzero().squeeze(1), keys.new_empty(len(marks))
        table.index_copy_(0, found, torch.arange(len(found), device=keys.device))
        return found, table.index_select(0, keys)

    @cached_property
    def source_keys(self) -> Tensor:
        if self.layout == IN_PLACE:
            return columns.scan(self.lists, self.frontier)[0]
        return self._numbered[0]

    def sources_among(self, keys: Tensor) -> Tensor:
        """For each source, whether it has one of ``keys``, which may repeat and need no order."""
        own = self.source_keys
        found = own.new_zeros(len(own) + 1, dtype=torch.bool)
        if len(own):
            places = torch.searchsorted(own[:-1], keys)
            places.masked_fill_(own.index_select(0, places) != keys, len(own))
            found.index_fill_(0, places, True)
        return found[:-1]

    def size(self, side: str) -> int:
        if side == "src":
            return len(self.source_keys)
        if side == "edge":
            return len(self.edges.owners)
        return len(self.frontier.ids if side == "dst" else self.frontier.counts)

    def links(self, side: str, to: str) -> Tensor:
        if to != "layer":
            return self._numbered[1] if to == "src" else self.edges.owners
        if side == "src":
            return self.source_keys // self.stride
        batches = self.frontier.batches
        return batches if side == "dst" else batches.index_select(0, self.edges.owners)

    def ids(self, side: str) -> Tensor:
        places, ids = self.places_in(self.whole, side), self.whole.ids(side)
        assert places is not None
        return places if ids is None else ids.index_select(0, places).long()

    def offsets(self, side: str, per: str) -> Tensor:
        """Where the items of each destination or mini-batch start, and where the last end."""
        marks = torch.arange(self.size(per) + 1, device=self.lists.device)
        return torch.searchsorted(self.links(side, per), marks)

    def places_in(self, origin: Frame, side: str) -> Tensor | None:
        """Where the items lie in a frame that holds this one; None if at the same places."""
        if not isinstance(origin, Part):
            if side == "src":
                return self.source_keys % self.stride
            if side == "layer":
                return self.frontier.ids.new_zeros(self.size(side))
            return self.frontier.ids if side == "dst" else self.edges.edge_ids
        if origin is self or side in ("dst", "layer"):
            return None
        if side == "src":
            return torch.searchsorted(origin.source_keys, self.source_keys)
        assert isinstance(self, Selection)
        return self.edges_in(origin)

    def find(self, edges: Edges) -> Tensor:
        """The places of some of its edges."""
        own, wanted = (
            some.edge_ids.add(some.owners, alpha=self.lists.num_edges)
            for some in (self.edges, edges)
        )
        own, order = own.sort()
        return order.index_select(0, torch.searchsorted(own, wanted))


class Extraction(Part):
    """All edges into a frontier. They are copied out of the graph only when asked for."""

    def __init__(self, whole: Whole, frontier: Frontier, layout: str) -> None:
        super().__init__(whole, frontier)
        self.layout = layout

    @cached_property
    def edges(self) -> Edges:
        return columns.pick(self.lists, self.frontier, -1, Key(0))

    def find(self, edges: Edges) -> Tensor:
        firsts = self.lists.offsets.index_select(0, self.frontier.ids)
        shifts = self.offsets("edge", "dst")[:-1] - firsts
        return edges.edge_ids + shifts.index_select(0, edges.owners)


class Selection(Part):
    """``kept`` gives the edges' places in ``parent``. Without it, they are found when needed."""

    def __init__(self, parent: Part, edges: Edges | None, kept: Tensor | None = None) -> None:
        super().__init__(parent.whole, parent.frontier)
        self._parent, self._edges, self._kept = parent, edges, kept

    @classmethod
    def at(cls, parent: Part, kept: Tensor) -> Selection:
        return cls(parent, parent.edges.at(kept), kept)

    @property
    def edges(self) -> Edges:
        assert self._edges is not None
        return self._edges

    def edges_in(self, origin: Part) -> Tensor:
        if self._kept is None:
            self._kept = self._parent.find(self.edges)
        outer = self._parent.places_in(origin, "edge")
        return self._kept if outer is None else outer.index_select(0, self._kept)


class Window(Selection):
    """A stretch of each destination's row in ``rows``, copied only when asked for.

    ``rows`` are the graph's lists in another order. Their edge ids are the positions in those.
    """

    def __init__(self, parent: Extraction, rows: Adjacency, bounds: tuple[Tensor, Tensor]) -> None:
        super().__init__(parent, None)
        self.rows, self.bounds = rows, bounds

    @cached_property
    def edges(self) -> Edges:
        return columns.pick(self.rows, self.frontier, -1, Key(0), window=self.bounds)
