"""The graphs to measure on. Whatever is derived from a graph belongs to that graph's family."""

from __future__ import annotations

import json
import os
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import NeighborSampler
from adaptive_gnn.tools.datasets import GraphData, load_graph, named_graphs

ORDERS = ("by destination", "by source", "with loops", "shuffled")
"""How edges arrive. GCN and GAT append self loops to sorted ones."""

_SIZES = [round(10 ** (3 + step / 3)) for step in range(16)]
_LARGEST_HUB = 2**18


class Edges(NamedTuple):
    src: Tensor
    dst: Tensor
    num_src: int
    num_dst: int


class Recipe(NamedTuple):
    name: str
    family: str
    num_edges: int
    """At most, before self loops."""
    draw: Callable[[torch.Generator], Edges]

    def build(self, device: torch.device, order: str) -> Graph:
        generator = torch.Generator(device).manual_seed(0)
        src, dst, num_src, num_dst = self.draw(generator)
        if order == "shuffled":
            positions = _permutation(len(src), generator)
        else:
            keys = src * num_dst + dst if order == "by source" else dst * num_src + src
            positions = keys.argsort()
        src, dst = src[positions], dst[positions]
        if order == "with loops":
            loops = torch.arange(min(num_src, num_dst), device=device)
            src, dst = torch.cat([src, loops]), torch.cat([dst, loops])
        return Graph.from_edges(src, dst, num_src, num_dst)


def _permutation(count: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(count, generator=generator, device=generator.device)


def _uniform(count: int, generator: torch.Generator) -> Tensor:
    return torch.rand(count, generator=generator, device=generator.device, dtype=torch.float64)


def _block_model(
    generator: torch.Generator,
    edges: int,
    degree: float,
    skew: float = 0.0,
    community: int = 1,
    inside: float = 0.0,
    hubs: int = 0,
) -> Edges:
    """Both ends are drawn by log-normal weights, the source from the destination's run of ids with
    probability ``inside``. ``hubs`` take up to half of the edges. Edges may repeat."""
    nodes, device = max(round(edges / degree), 16), generator.device
    normal = torch.randn(nodes, generator=generator, device=device, dtype=torch.float64)
    weights = (skew * normal).exp_()
    if hubs:
        weights[_permutation(nodes, generator)[:hubs]] = weights.sum() / hubs
    weights = weights.minimum(weights.sum() * (_LARGEST_HUB / edges))
    bounds = torch.cat([weights.new_zeros(1), weights.cumsum(0)])

    def draw(low: Tensor, high: Tensor) -> Tensor:
        tickets = low + _uniform(edges, generator) * (high - low)
        return torch.searchsorted(bounds, tickets, right=True).sub_(1).clamp_(0, nodes - 1)

    dst = draw(bounds[0], bounds[-1])
    stays = _uniform(edges, generator) < inside
    first = (dst - dst % community) * stays
    last = torch.where(stays, (first + community).clamp_(max=nodes), nodes)
    return Edges(draw(bounds[first], bounds[last]), dst, nodes, nodes)


def _band(generator: torch.Generator, edges: int, degree: int, reach: int) -> Edges:
    nodes = max(edges // degree, 16)
    dst = torch.arange(edges, device=generator.device) % nodes
    steps = (_uniform(edges, generator) * 2 * reach).long() - reach
    return Edges((dst + steps) % nodes, dst, nodes, nodes)


def _fan_out(generator: torch.Generator, edges: int, degree: int, sources: float) -> Edges:
    """Like a sampled block: equal degrees, and more sources than destinations."""
    num_dst = -(-edges // degree)
    num_src = max(round(edges * sources), num_dst)
    src = (_uniform(edges, generator) ** 2 * num_src).long().clamp_(max=num_src - 1)
    return Edges(src, torch.arange(edges, device=generator.device) // degree, num_src, num_dst)


def _segments(generator: torch.Generator, edges: int, degree: float, skew: float) -> Edges:
    """Like pooling: every source is used once, in order."""
    _, dst, _, num_dst = _block_model(generator, edges, degree, skew)
    return Edges(torch.arange(edges, device=generator.device), dst.sort().values, edges, num_dst)


def _families(edges: int, rng: random.Random) -> dict[str, partial[Edges]]:
    def between(low: float, high: float) -> float:
        return low * (high / low) ** rng.random()

    def degree(low: float = 1.5, high: float = 500) -> float:
        low = max(low, edges / 2**23)  # bounds the number of nodes
        return between(low, max(low, min(high, edges**0.5 / 2)))

    def blocks(**options: Any) -> partial[Edges]:
        return partial(_block_model, edges=edges, **{"degree": degree(), **options})

    def community() -> int:
        return round(between(256, 32768))

    members = round(between(16, 256))
    return {
        "uniform": blocks(),
        "band": partial(_band, edges=edges, degree=round(degree(2, 64)), reach=community() // 16),
        "communities": blocks(skew=between(0.2, 0.8), community=community(), inside=0.9),
        "skewed-local": blocks(skew=between(1, 2.2), community=community(), inside=0.8),
        "skewed": blocks(skew=between(1, 2.2)),
        "hubs": blocks(skew=0.5, hubs=round(between(1, 64)), degree=degree(2, 32)),
        "small-graphs": blocks(
            skew=between(0.1, 1.5), community=members, inside=1, degree=degree(2, members / 2)
        ),
        "fan-out": partial(
            _fan_out,
            edges=edges,
            degree=round(degree(4, 30)),
            sources=min(between(0.1, 1), 2**23 / edges),
        ),
        "segments": partial(
            _segments, edges=min(edges, 2**23), degree=degree(8, 5000), skew=between(0.1, 1.5)
        ),
    }


def generated(seed: int = 0) -> list[Recipe]:
    """Nine families, from 10³ to 10⁸ edges. Another seed gives other members."""
    rng = random.Random(seed)
    return [
        Recipe(f"{family}-{edges}-{seed}", family, draw.keywords["edges"], draw)
        for edges in _SIZES
        for family, draw in _families(edges, rng).items()
    ]


def _whole(data: GraphData, generator: torch.Generator) -> Edges:
    src, dst = data.edge_index.to(generator.device)
    return Edges(src, dst, data.num_nodes, data.num_nodes)


def _renumbered(data: GraphData, generator: torch.Generator) -> Edges:
    src, dst, nodes, _ = _whole(data, generator)
    new_ids = _permutation(nodes, generator)
    return Edges(new_ids[src], new_ids[dst], nodes, nodes)


def _subgraph(data: GraphData, generator: torch.Generator) -> Edges:
    src, dst, nodes, _ = _whole(data, generator)
    kept = _uniform(nodes, generator) < 0.5
    new_ids, stays, count = kept.cumsum(0) - 1, kept[src] & kept[dst], int(kept.sum())
    return Edges(new_ids[src[stays]], new_ids[dst[stays]], count, count)


def _sampled(data: GraphData, generator: torch.Generator) -> Edges:
    whole, seeds = _whole(data, generator), _permutation(data.num_nodes, generator)[:1024]
    (batch,) = NeighborSampler(Graph.from_edges(*whole), seeds, (10, 10, 10), seed=0)
    return Edges(batch.src, batch.dst, len(batch.node_ids), len(batch.node_ids))


def _catalogued_families() -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = Path(os.environ["ADAPTIVE_GNN_DATA"], "catalog.json").expanduser()
        graphs = json.loads(path.read_bytes())["graphs"]
        return {name: str(graphs[name]["family"]) for name in graphs}
    return {}


def variants_of(loaded: GraphData, family: str) -> list[Recipe]:
    """The graph whole, renumbered, halved and sampled."""
    data = GraphData(loaded.name, loaded.num_nodes, loaded.edge_index)  # without its features
    variants = {"": _whole, "-renumbered": _renumbered, "-subgraph": _subgraph, "-block": _sampled}
    return [
        Recipe(data.name + suffix, family, data.num_edges, partial(draw, data))
        for suffix, draw in variants.items()
    ]


def real() -> list[Recipe]:
    """The variants of each graph under ``$ADAPTIVE_GNN_DATA``."""
    families, recipes = _catalogued_families(), []
    for name in sorted(named_graphs()):
        if (loaded := load_graph(name)).num_edges:
            recipes += variants_of(loaded, families.get(name, name))
    return recipes
