"""The neighbour lists that samplers read."""

from __future__ import annotations

from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.reporting import Unsupported
from adaptive_gnn.sampling.sharing import admit_stream, publish_all

_of_graphs: WeakKeyDictionary[Graph, dict[str, Adjacency]] = WeakKeyDictionary()


class Adjacency:
    """Row ``v`` is ``neighbours[offsets[v]:offsets[v + 1]]``, with ids below ``num_cols``.

    An edge's *position* is its place in ``neighbours``. Its id is ``edge_ids[position]``, or the
    position if there are no ``edge_ids``. The constructor trusts its arrays and does not copy them.
    """

    def __init__(
        self, offsets: Tensor, neighbours: Tensor, edge_ids: Tensor | None, num_cols: int
    ) -> None:
        self.dtype, self.device = neighbours.dtype, neighbours.device
        self.offsets = offsets.to(self.dtype).contiguous()
        self.neighbours = neighbours.contiguous()
        self.edge_ids = None if edge_ids is None else edge_ids.to(self.dtype).contiguous()
        self.num_rows, self.num_cols, self.num_edges = len(offsets) - 1, num_cols, len(neighbours)

    @classmethod
    def of(cls, graph: Graph, direction: str) -> Adjacency:
        """Each node's ``in`` or ``out`` edges in their given order. Kept while the graph lives."""
        if not isinstance(graph, Graph):
            raise TypeError(f"g must be an adaptive_gnn.Graph, got {type(graph).__name__}")
        checks.choice(direction, "direction", ("in", "out"))
        admit_stream(graph.device)
        kept = _of_graphs.setdefault(graph, {})
        if direction not in kept:
            side, other = ("v", "u") if direction == "in" else ("u", "v")
            ids = graph.ids(side)
            arrays = ids.offsets(graph.rows(side)), graph.sorted_neighbours(side), ids.order()
            with building(ids.values):
                kept.setdefault(direction, cls(*arrays, graph.rows(other)).published())
        return kept[direction]

    @classmethod
    def from_compressed(
        cls, offsets: Tensor, neighbours: Tensor, num_cols: int | None = None
    ) -> Adjacency:
        """Validates and copies a caller's CSC or CSR arrays. Square by default."""
        return cls.of(Graph.from_csc(offsets, neighbours, num_cols), "in")

    def published(self) -> Adjacency:
        """Lets any stream read these lists, as those kept beyond a call need."""
        publish_all(self.offsets, self.neighbours, self.edge_ids)
        return self

    def checked_ids(self, ids: object, size: int, name: str) -> Tensor:
        """A private int64 copy of a user's ids, which lie in ``[0, size)``. Costs one wait."""
        ids = checks.index(ids, name)
        if ids.device != self.device:
            raise ValueError(f"{name} is on {ids.device}, but the graph is on {self.device}")
        (surveyed,) = survey(ids[None])
        surveyed.check(size, name)
        return surveyed.values.long()

    def check_square(self, purpose: str) -> None:
        if self.num_rows != self.num_cols:
            raise ValueError(
                f"{purpose} needs a square graph, got {self.num_rows} and {self.num_cols} nodes"
            )

    def by_position(self, per_edge: Tensor) -> Tensor:
        """A tensor that is indexed by edge id, in the order of the lists."""
        return per_edge if self.edge_ids is None else per_edge.index_select(0, self.edge_ids)

    @cached_property
    def max_degree(self) -> int:
        """The length of the longest row. It costs one wait, the first time."""
        degree = int(self.offsets.diff().max()) if self.num_edges else 0
        if degree >= 2**31:
            raise Unsupported(f"a node to be sampled must have under 2³¹ edges, got {degree}")
        return degree

    @cached_property
    def rows(self) -> Tensor:
        """The row of each position."""
        with building(self.offsets):
            if not self.num_edges:
                return self.offsets.new_empty(0)
            return publish(torch.repeat_interleave(self.offsets.diff(), output_size=self.num_edges))

    @cached_property
    def sorted_neighbours(self) -> Tensor:
        """``neighbours``, ascending within each row."""
        with building(self.offsets):
            if self.dtype == torch.int64:
                ascending, order = self.neighbours.sort(stable=True)
                return publish(ascending[self.rows[order].argsort(stable=True)])
            pairs = (self.rows.long() << 32 | self.neighbours).sort().values
            return publish(pairs.bitwise_and_(2**32 - 1).int())
