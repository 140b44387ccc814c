"""A sampled mini-batch with types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from adaptive_gnn.graph.written import Prefix


class Sample(Protocol):
    """By node type or relation. Its tensors may be views of a group's memory."""

    @property
    def nodes(self) -> Mapping[Any, Tensor]:
        """The seeds, and then the other nodes in the order in which they were reached."""

    @property
    def edges(self) -> Mapping[Any, Sequence[Tensor]]:
        """Three rows: the places of the sources and of the targets, and the edges' ids."""


class Parts(NamedTuple):
    """A ``Sample`` with a tensor for each type."""

    nodes: Mapping[Any, Tensor]
    edges: Mapping[Any, Sequence[Tensor]]


def _cut(values: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    return [values] if len(sizes) == 1 else values.split_with_sizes(sizes)


@dataclass
class Neighbourhood:
    """A ``Sample`` whose types follow each other in each tensor, in the order of the counts."""

    node_ids: Tensor
    root_ids: Tensor | None
    """If disjoint, the seed that each node belongs to, counted across the types as given."""
    edge_index: Tensor
    edge_ids: Tensor
    """Those of a relation start at its ``first_edges``."""
    first_edges: Mapping[Any, int]
    node_counts: dict[Any, list[int]]
    edge_counts: dict[Any, list[int]]
    prefixes: Sequence[Sequence[Prefix]] | None
    """For each relation, its edges up to the end of a hop, where they are known."""

    @cached_property
    def num_nodes(self) -> list[int]:
        return [*map(sum, self.node_counts.values())]

    @cached_property
    def num_edges(self) -> list[int]:
        return [*map(sum, self.edge_counts.values())]

    def by_type(self, per_node: Tensor) -> dict[Any, Tensor]:
        return dict(zip(self.node_counts, _cut(per_node, self.num_nodes), strict=True))

    @cached_property
    def nodes(self) -> dict[Any, Tensor]:
        return self.by_type(self.node_ids)

    @cached_property
    def edges(self) -> dict[Any, Sequence[Tensor]]:
        rows = (_cut(row, self.num_edges) for row in (*self.edge_index.unbind(), self.edge_ids))
        return {
            name: (sources, targets, ids - first if first else ids)
            for (name, first), sources, targets, ids in zip(
                self.first_edges.items(), *rows, strict=True
            )
        }
