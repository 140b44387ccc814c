"""What the samplers need to know of a graph, asked of DGL once."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from dgl import backend as F
from dgl import graph_index

from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.sharing import admit_stream, process_lock
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.relations import GraphIndex, kept, relation_of

_KEY = "adaptive_gnn_layout"
_converting = process_lock()
"""DGL builds a graph's lists on first use, and two threads must not do so at once."""


class Layout:
    """A graph's sizes, types and device. Node and edge types are known by their numbers."""

    def __init__(self, gidx: GraphIndex) -> None:
        self.dtype: torch.dtype = getattr(torch, gidx.dtype)
        self.device: torch.device = F.to_backend_ctx(gidx.ctx)
        self.metagraph = metagraph = gidx.metagraph
        self.types: list[tuple[int, int]] = [
            metagraph.find_edge(etype) for etype in range(metagraph.num_edges())
        ]
        """Of the sources and the destinations of each edge type."""
        self.num_nodes: list[int] = [gidx.num_nodes(n) for n in range(metagraph.num_nodes())]
        self.num_edges: list[int] = [gidx.num_edges(e) for e in range(len(self.types))]
        self.total_edges, self.is_on_host = sum(self.num_edges), self.device.type == "cpu"
        self.formats: list[str] | None = None
        self.checked_weights: tuple[object, list[tuple[float, float]]] = None, []
        """What the weights were when they were last read, and their extremes."""
        self.seeds: list[tuple[torch.Tensor, int]] = []
        """Of a sample on a GPU: the nodes whose in-edges it holds, with their versions."""
        self.is_homogeneous = len(self.num_nodes) == len(self.types) == 1

    def sides(self, direction: str) -> list[tuple[int, int]]:
        """For each edge type, the type of the nodes that are sampled from and of those reached."""
        return [(v, u) for u, v in self.types] if direction == "in" else self.types

    def no_ids(self) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype, device=self.device)

    @cached_property
    def block_types(self) -> list[tuple[int, int]]:
        """A block has each node type twice: first as sources, then as destinations."""
        return [(u, v + len(self.num_nodes)) for u, v in self.types]

    @cached_property
    def block_metagraph(self) -> Any:
        sources, destinations = map(list, zip(*self.block_types, strict=True))
        return graph_index.from_coo(2 * len(self.num_nodes), sources, destinations, True)


def layout_of(g: Any) -> Layout:
    cache = g._graph._cache
    layout: Layout | None = cache.get(_KEY)
    if layout is None:
        layout = cache[_KEY] = Layout(g._graph)
    return layout


def allows(g: Any, direction: str) -> bool:
    """Whether DGL may keep the lists of this direction."""
    layout = layout_of(g)
    if layout.formats is None:
        layout.formats = [form for forms in g._graph.formats().values() for form in forms]
    return ("csc" if direction == "in" else "csr") in layout.formats


def hand_down(g: Any, sample: Any, num_edges: list[int], seeds: Sequence[torch.Tensor]) -> None:
    """Gives a graph with all nodes of ``g`` its layout, without asking DGL."""
    layout = sample._graph._cache[_KEY] = copy.copy(layout_of(g))
    layout.num_edges, layout.total_edges = num_edges, sum(num_edges)
    layout.formats, layout.checked_weights = None, (None, [])
    is_watched = not layout.is_on_host and not any(ids.is_inference() for ids in seeds)
    layout.seeds = [(ids, ids._version) for ids in seeds] if is_watched else []


def lists_of(g: Any, etype: int, direction: str) -> Adjacency:
    """An edge type's neighbour lists. On the CPU they are DGL's arrays, which workers share.
    So are those of a large pinned graph, which a GPU reads where they lie."""

    def make() -> Adjacency:
        layout, gidx = layout_of(g), g._graph
        host = gidx if layout.is_on_host else pinning.holder_of_lists(gidx)
        if host is None or not allows(g, direction) or not layout.num_edges[etype]:
            return Adjacency.of(relation_of(gidx, etype).graph, direction)
        with _converting, building(layout.no_ids()):
            _, cols, offsets, neighbours, ids = host.adjacency_matrix_tensors(
                etype, direction == "in", "csr"
            )
        check_ids(neighbours, cols, "the graph's list of neighbours")
        if host is not gidx:
            arrays = offsets, neighbours, ids
            with building(layout.no_ids()):
                offsets, neighbours, ids = (pinning.read_in_place(a, layout.device) for a in arrays)
        return Adjacency(offsets, neighbours, ids if len(ids) else None, cols)

    admit_stream(layout_of(g).device)
    return kept(g._graph, f"{direction} lists of {etype}", make)
