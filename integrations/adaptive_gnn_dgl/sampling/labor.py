"""``sample_labors``, through which ``LaborSampler`` is served too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from dgl import DGLError, DGLGraph, ndarray, sampling
from torch import Tensor

from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.algorithms.labor import labor_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import arguments, cuda_build, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.neighbors import exclude_on_device, guard
from adaptive_gnn_dgl.sampling.seeding import draw_key


def _keys(random_seed: Any, contribution: float) -> dict[str, Any]:
    """A second seed is blended in. All edge types share the keys, and so a source's number."""
    if isinstance(random_seed, ndarray.NDArray):
        random_seed = random_seed.asnumpy()
    seeds = [] if random_seed is None else torch.as_tensor(random_seed).flatten().tolist()
    if len(seeds) > 2 or not all(isinstance(seed, int) for seed in seeds):
        raise DGLError(f"random_seed must hold one or two integers, got {seeds}")
    keys = list(map(Key, seeds)) or [draw_key()]
    return {"key": keys[0], "blend": (keys[-1], contribution)}


def _draw(
    lists: Adjacency, seeds: Tensor, weights: Tensor | None, **options: Any
) -> tuple[hops.Drawn, Tensor | None]:
    """As in DGL, edges have importances only if their probabilities differ within a list."""
    local = edge_ids = None
    if weights is not None:
        local, seeds, edge_ids = hops.excerpt(lists, seeds, weights)
    with arguments.dgl_errors():
        picks = labor_hop(local.adjacency if local else lists, seeds, weights=local, **options)
    ids = picks.edge_ids if edge_ids is None else edge_ids.index_select(0, picks.edge_ids)
    drawn = hops.Drawn(picks.neighbours, picks.owners, ids)
    if local is None and not options["iterations"]:
        return drawn, None
    return drawn, picks.importances().to(local.values.dtype if local else torch.float32)


def _sample_labors(
    original: Callable[..., Any],
    g: Any,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: Any = None,
    importance_sampling: int = 0,
    random_seed: Any = None,
    seed2_contribution: float = 0,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    exclude_edges: Any = None,
) -> tuple[Any, list[Tensor]]:
    arguments.check_seeds(g, nodes)
    fanouts, weights = arguments.fanouts(g, fanout), arguments.weights(g, prob)
    excluded, direction = arguments.exclusions(g, exclude_edges), arguments.direction(edge_dir)
    slower: str | None = routing.FASTER
    if not layout_of(g).is_on_host:
        slower = cuda_build.for_labor(g, arguments.count(nodes), direction, excluded)
    # DGL reads weights by an edge's place in its list, and not by its id.
    if not routing.takes(g, "sample_labors", slower, must=prob is not None):
        options = importance_sampling, random_seed, seed2_contribution
        copies, guarded = (copy_ndata, copy_edata), guard(g, weights, excluded)
        if not routing.obstacle(g):
            # DGL reads -1 as the number of nodes, which is too few for parallel edges.
            fanouts = [arguments.MAX_FANOUT if k < 0 else k for k in fanouts]
            if not guarded:
                seeds = arguments.seeds(g, nodes)
                sample, found = stock_kernels.labors(g, seeds, fanouts, direction, *options)
                return stock_kernels.as_frontier(g, seeds, sample, direction, *copies), found
            fanout = dict(zip(g.canonical_etypes, fanouts, strict=True))
        frontier, found = original(g, nodes, fanout, edge_dir, prob, *options, *copies, guarded)
        return frontier, found
    seeds = arguments.seeds(g, nodes)
    settings = _keys(random_seed, seed2_contribution) | {"iterations": int(importance_sampling)}
    layout, hop, importances = layout_of(g), [], []
    for etype, (own, _) in enumerate(layout.sides(direction)):
        drawn, values = hops.Drawn.nothing(layout), None
        if fanouts[etype] and layout.num_edges[etype] and len(seeds[own]):
            lists, count = lists_of(g, etype, direction), fanouts[etype]
            drawn, values = _draw(lists, seeds[own], weights[etype], fanout=count, **settings)
        if (ids := excluded[etype]) is not None:
            places = drawn.allowed(ids)
            drawn, values = drawn.at(places), None if values is None else values[places]
        hop.append(drawn)
        importances.append(torch.empty(0, device=layout.device) if values is None else values)
    return hops.as_frontier(g, seeds, hop, direction, copy_ndata, copy_edata), importances


_LABOR = module("sampling.labor")
_INNER = opaque(_LABOR, "_sample_labors", _sample_labors)
SEAMS = [
    _INNER,
    opaque(_LABOR, "sample_labors", partial(exclude_on_device, _INNER), also=(sampling,)),
    opaque(DGLGraph, "sample_labors", partial(exclude_on_device, _INNER)),
]
