"""The lists of several relations as those of one graph, so that a launch serves them all."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from adaptive_gnn.graph.ids import NARROW_LIMIT, building
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.sharing import publish_all
from adaptive_gnn.sampling.temporal import Timeline
from adaptive_gnn.sampling.weights import Weights


class Relation(NamedTuple):
    """The edges of one type. Each node of the type ``target`` has a list of ``source`` nodes."""

    source: Hashable
    target: Hashable
    lists: Adjacency
    weights: Weights | None = None
    """A fan-out of -1 ignores them, and takes edges of weight 0 too."""


def _firsts(sizes: Mapping[Any, int]) -> dict[Any, int]:
    return dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))


def _stack(parts: Sequence[Adjacency]) -> Adjacency:
    if len(parts) == 1:
        return parts[0]
    *firsts, total = accumulate((part.num_edges for part in parts), initial=0)
    columns, device = max(part.num_cols for part in parts), parts[0].device
    largest = max(total, columns, sum(part.num_rows for part in parts))
    dtype = torch.int32 if largest < NARROW_LIMIT else torch.int64
    spans = list(zip(parts, firsts, strict=True))
    ends = [part.offsets[1:].to(dtype) + first for part, first in spans]
    offsets, ids = torch.cat([ends[0].new_zeros(1), *ends]), None
    if any(part.edge_ids is not None for part in parts):
        ids = torch.arange(total, dtype=dtype, device=device)
        for part, first in spans:
            if part.edge_ids is not None:
                ids[first : first + part.num_edges].copy_(part.edge_ids).add_(first)
    neighbours = torch.cat([part.neighbours.to(dtype) for part in parts])
    return Adjacency(offsets, neighbours, ids, columns).published()


class Stacked:
    """Nodes, rows and edge ids run through the types in order. Neighbours count within theirs.

    A relation may have a timeline, of which this keeps its own copy.
    """

    def __init__(
        self,
        relations: Mapping[Any, Relation],
        num_nodes: Mapping[Any, int],
        timelines: Mapping[Any, Timeline],
        device: torch.device,
    ) -> None:
        self.relations, self.timed, self.device = relations, set(timelines), device
        self.sizes = {kind: max(count, 1) for kind, count in num_nodes.items()}
        self.first_nodes, self.num_nodes = _firsts(self.sizes), sum(self.sizes.values())
        self.first_rows = _firsts({name: r.lists.num_rows for name, r in relations.items()})
        self.first_edges = _firsts({name: r.lists.num_edges for name, r in relations.items()})
        parts = [timelines.get(name, relation.lists) for name, relation in relations.items()]
        lists = [part.adjacency if isinstance(part, Timeline) else part for part in parts]
        with building(nothing := torch.empty(0, dtype=torch.int64, device=device)):
            self.type_starts = torch.tensor([*self.first_nodes.values()], device=device)
            publish_all(self.type_starts)
            self.lists = _stack(lists or [Adjacency(nothing.new_zeros(1), nothing, None, 0)])
            self.timeline = next(iter(timelines.values()), None)
            if timelines and len(parts) > 1:
                self.timeline = Timeline.stacked(self.lists, parts)
