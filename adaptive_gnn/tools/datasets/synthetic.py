"""Seeded random graphs with communities and skewed degrees, made on any device.

All come from one degree-corrected block model. They are undirected, without loops or repeated
edges, and sorted by destination, then source. A seed gives the same graph on the same kind of
device; the CPU and a GPU draw different random numbers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from adaptive_gnn.tools.datasets.graph_data import GraphData


@dataclass(frozen=True)
class _Shape:
    nodes: int
    edges: int  # counting both directions
    community: int  # nodes in each; a community is a run of consecutive ids
    skew: float  # standard deviation of the logarithm of a node's weight
    inside: float = 0.8  # probability that an edge is drawn within one community


_SHAPES = {
    "synthetic-arxiv": _Shape(169_000, 2_300_000, community=4_096, skew=2.0),
    "synthetic-reddit": _Shape(233_000, 115_000_000, community=8_192, skew=1.3),
    "synthetic-products": _Shape(2_400_000, 124_000_000, community=8_192, skew=1.7),
}
_SHUFFLED = "-shuffled"
# Added to weights whose mean is 1, so that few nodes are left without an edge.
_BASE_WEIGHT = 0.25

SYNTHETIC_GRAPHS = tuple(name + suffix for name in _SHAPES for suffix in ("", _SHUFFLED))


def synthetic_graph(
    name: str, *, device: torch.device | str = "cpu", seed: int = 0, scale: float = 1.0
) -> GraphData:
    """One of `SYNTHETIC_GRAPHS`: structure only, at the size of the dataset that it is named for.

    A name that ends in "-shuffled" is the same graph with its ids permuted, so that neighbours
    are no longer close in memory. `scale` multiplies the numbers of nodes and edges.
    """
    if name not in SYNTHETIC_GRAPHS:
        raise ValueError(f"unknown graph {name!r}; expected one of {', '.join(SYNTHETIC_GRAPHS)}")
    if not 0 < scale < float("inf"):
        raise ValueError(f"scale must be a positive number, got {scale}")
    shape = _SHAPES[name.removesuffix(_SHUFFLED)]
    nodes = max(64, round(shape.nodes * scale))
    edges = min(max(2, round(shape.edges * scale)), _most_edges(nodes))
    generator = torch.Generator(device).manual_seed(seed)
    pairs = _draw_pairs(replace(shape, nodes=nodes, edges=edges), generator)
    new_ids = _permutation(nodes, generator) if name.endswith(_SHUFFLED) else None
    return GraphData(name, nodes, _both_directions(pairs, nodes, new_ids))


def planted_communities(
    num_nodes: int, mean_degree: int, *, device: torch.device | str = "cpu", seed: int = 0
) -> GraphData:
    """A graph to learn on: the label is a node's community, and features hint at it only weakly.

    A model has to pool many neighbours to classify well. There are 8 classes and 32 features;
    ids are shuffled, and nodes are split 20/20/60 into training, validation and test.
    """
    classes, width = 8, 32
    if mean_degree < 1 or not 0 < num_nodes * mean_degree <= _most_edges(num_nodes):
        raise ValueError(
            f"mean_degree must be between 1 and num_nodes / 16, got {mean_degree} "
            f"for {num_nodes} nodes"
        )
    generator = torch.Generator(device).manual_seed(seed)
    community = -(-num_nodes // classes)
    shape = _Shape(num_nodes, num_nodes * mean_degree, community, skew=1.1, inside=0.5)
    pairs = _draw_pairs(shape, generator)
    new_ids = _permutation(num_nodes, generator)
    y = new_ids.argsort() // community
    centres = 0.2 * torch.randn(classes, width, generator=generator, device=device)
    x = centres[y] + torch.randn(num_nodes, width, generator=generator, device=device)
    fifth = _permutation(num_nodes, generator) % 5
    edge_index = _both_directions(pairs, num_nodes, new_ids)
    return GraphData(
        "synthetic-communities", num_nodes, edge_index, x, y, fifth == 0, fifth == 1, fifth > 1
    )


def _most_edges(nodes: int) -> int:
    """Beyond this density nearly every draw would repeat an edge between two heavy nodes."""
    return nodes * nodes // 16


def _permutation(length: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(length, generator=generator, device=generator.device)


def _draw_pairs(shape: _Shape, generator: torch.Generator) -> Tensor:
    """Exactly `edges // 2` distinct pairs `low < high`, each coded as `low * nodes + high`."""
    device, nodes, wanted = generator.device, shape.nodes, shape.edges // 2
    quantiles = (torch.arange(nodes, device=device, dtype=torch.float64) + 0.5) / nodes
    normal = 2**0.5 * torch.erfinv(2 * quantiles - 1)
    # Integer weights, because a floating-point cumsum on a GPU differs from run to run.
    weights = (1024 * (torch.exp(shape.skew * normal - shape.skew**2 / 2) + _BASE_WEIGHT)).long()
    bounds = torch.zeros(nodes + 1, dtype=torch.int64, device=device)
    bounds[1:] = weights[_permutation(nodes, generator)].cumsum(0)

    def draw_nodes(count: int, low: Tensor, high: Tensor) -> Tensor:
        ticket = torch.randint(2**62, (count,), generator=generator, device=device)
        return torch.searchsorted(bounds, ticket % (high - low) + low, right=True) - 1

    pairs = torch.empty(0, dtype=torch.int64, device=device)
    new_share = 1.0
    while (missing := wanted - len(pairs)) > 0:
        count = int(1.1 * missing / max(new_share, 0.05)) + 64
        u = draw_nodes(count, bounds[0], bounds[-1])
        inside = torch.rand(count, generator=generator, device=device) < shape.inside
        first = u - u % shape.community
        last = (first + shape.community).clamp_(max=nodes)
        v = draw_nodes(count, bounds[first * inside], bounds[torch.where(inside, last, nodes)])
        drawn = (torch.minimum(u, v) * nodes + torch.maximum(u, v))[u != v]
        merged = torch.cat([pairs, drawn]).unique()
        new_share, pairs = (len(merged) - len(pairs)) / count, merged
    return pairs[_permutation(len(pairs), generator)[:wanted]]


def _both_directions(pairs: Tensor, nodes: int, new_ids: Tensor | None) -> Tensor:
    u, v = pairs // nodes, pairs % nodes
    if new_ids is not None:
        u, v = new_ids[u], new_ids[v]
    keys = torch.cat([u * nodes + v, v * nodes + u]).sort().values
    return torch.stack([keys % nodes, keys // nodes])
