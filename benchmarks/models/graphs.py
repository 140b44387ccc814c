"""The models' graphs. Generated ones are made on the host, so that every device gets the same."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.tools.datasets import GraphData, find_graph, load_graph

NONE = "no-graph"
"""Has no edges. Its nodes are the examples of a mini-batch."""
REAL = {
    "road-NY": (264_346, 733_846, 1.0),
    "artist": (50_515, 1_638_396, 2.0),
    "FB15k-237": (14_541, 310_116, 3.0),
}
"""Nodes, edges, and the skew of a stand-in's degrees."""
RELATIONS = 237


def load(name: str, scale: float = 1.0) -> GraphData:
    """At any scale but 1, a real graph is replaced by a random one with its mean degree."""
    generator = torch.Generator().manual_seed(0)
    if name in GENERATED:
        return GENERATED[name](scale, generator)
    return load_graph(name) if scale == 1 else _stand_in(name, scale, generator)


def members(graph: GraphData) -> tuple[Tensor, int]:
    """The molecule or cloud of each node, and their number."""
    assert graph.graph_ptr is not None
    return torch.repeat_interleave(graph.graph_ptr.diff()), len(graph.graph_ptr) - 1


def positions(graph: GraphData) -> Tensor:
    assert graph.x is not None
    return graph.x


def edge_types(graph: GraphData) -> Tensor:
    if graph.name in REAL and (path := find_graph(graph.name)):
        with np.load(path) as arrays:
            return torch.tensor(arrays["edge_type"].astype(np.int64))
    return torch.randint(RELATIONS, (graph.num_edges,))


def _count(full: int, scale: float, least: int = 2) -> int:
    return max(round(full * scale), least)


def _stand_in(name: str, scale: float, generator: torch.Generator) -> GraphData:
    full_nodes, full_edges, skew = REAL[name]
    nodes = _count(full_nodes, scale, least=16)
    draws = torch.rand(2, nodes * full_edges // full_nodes, generator=generator) ** skew
    edges = torch.randperm(nodes, generator=generator)[(draws * nodes).long().clamp(max=nodes - 1)]
    order = (edges[1] * nodes + edges[0]).argsort()
    return GraphData(f"stand-in for {name}", nodes, edges[:, order])


def _nearest(name: str, points: Tensor, neighbours: int) -> GraphData:
    """From `[members, size, 3]`. Each point gets edges from its nearest in the same member."""
    count, size, _ = points.shape
    itself = torch.eye(size, dtype=torch.bool)
    nearest = [
        torch.cdist(member, member).masked_fill_(itself, torch.inf).topk(neighbours, largest=False)
        for member in points
    ]
    offsets = torch.arange(count + 1) * size
    sources = torch.stack([found.indices for found in nearest]) + offsets[:-1, None, None]
    targets = torch.arange(count * size).repeat_interleave(neighbours)
    edges = torch.stack([sources.flatten(), targets])
    return GraphData(name, count * size, edges, x=points.flatten(0, 1), graph_ptr=offsets)


def _atoms(scale: float, generator: torch.Generator) -> GraphData:
    """Molecules of 64 atoms, shaken off a lattice so that no two are closer than 0.8."""
    lattice = 1.6 * torch.cartesian_prod(*[torch.arange(4.0)] * 3)
    shifts = torch.rand(_count(256, scale), 64, 3, generator=generator)
    return _nearest("atoms", lattice + 0.8 * shifts, 32)


def _points(scale: float, generator: torch.Generator) -> GraphData:
    """Clouds of 1,024 points. Below two of those, the clouds shrink."""
    clouds = _count(32, scale)
    size = min(_count(32 * 1024 // clouds, scale, least=32), 1024)
    return _nearest("points", 2 * torch.rand(clouds, size, 3, generator=generator) - 1, 20)


def _bonds(scale: float, generator: torch.Generator) -> GraphData:
    """Molecules of 25 atoms: a tree and three ring closures. Edges 2i and 2i + 1 are one bond."""
    count, size = _count(4096, scale), 25
    children, closing = torch.arange(1, size), torch.tensor([7, 15, 23])
    parents = (children - torch.randint(1, 4, (count, size - 1), generator=generator)).clamp(min=0)
    offsets = torch.arange(count + 1) * size
    first = torch.cat([parents, (closing - 5).expand(count, -1)], 1) + offsets[:-1, None]
    second = torch.cat([children, closing]) + offsets[:-1, None]
    edges = [torch.stack(ends, -1).flatten() for ends in ((first, second), (second, first))]
    return GraphData("bonds", count * size, torch.stack(edges), graph_ptr=offsets)


def _none(scale: float, generator: torch.Generator) -> GraphData:
    return GraphData(NONE, _count(64, scale), torch.empty(2, 0, dtype=torch.int64))


GENERATED: dict[str, Callable[[float, torch.Generator], GraphData]] = {
    "atoms": _atoms,
    "points": _points,
    "bonds": _bonds,
    NONE: _none,
}
