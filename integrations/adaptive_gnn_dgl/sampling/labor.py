"""``sample_labors``, through which ``LaborSampler`` is served too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl import DGLError, ndarray
from torch import Tensor

from adaptive_gnn.sampling.algorithms.labor import labor_hop
from adaptive_gnn.sampling.one_hop import Edges
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn_dgl.replacing import module
from adaptive_gnn_dgl.sampling import arguments, graphs, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.neighbors import guard, seams_of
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
    g: Any, etype: int, seeds: Tensor, request: Request, options: dict[str, Any]
) -> tuple[Edges, Tensor]:
    """Edges and their importances, which as in DGL exist only if probabilities differ in a list."""
    layout, fanout = layout_of(g), request.fanouts[0][etype]
    if not (fanout and layout.num_edges[etype] and len(seeds)):
        return hops.no_edges(g), torch.empty(0, device=layout.device)
    lists, values = lists_of(g, etype, request.direction), request.weights[etype]
    lists, rows, weights, ids = hops.weigh(lists, seeds, values, reads_all=False)
    with arguments.dgl_errors():
        picks = labor_hop(lists, rows, fanout, weights=weights, **options)
    edges, excluded = hops.edges_of(picks, ids), request.excluded[etype]
    if weights is None and not options["iterations"]:
        return hops.without(edges, excluded), torch.empty(0, device=layout.device)
    importances = picks.importances().to(weights.values.dtype if weights else torch.float32)
    if excluded is None:
        return edges, importances
    places = edges.allowed(excluded)
    return edges.at(places), importances[places]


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
) -> Any:
    arguments.check_seeds(g, nodes)
    request = Request.of(g, [fanout], prob, exclude_edges, edge_dir, False)
    slower, copies = routing.for_labor(g, arguments.count(nodes), request), (copy_ndata, copy_edata)
    # DGL reads weights by an edge's place in its list, and not by its id.
    if routing.takes(g, "sample_labors", slower, must=prob is not None):
        seeds, sides = arguments.seeds(g, nodes), layout_of(g).sides(edge_dir)
        settings = _keys(random_seed, seed2_contribution) | {"iterations": int(importance_sampling)}
        hop = [_draw(g, e, seeds[own], request, settings) for e, (own, _) in enumerate(sides)]
        sample = hops.as_sample(g, seeds, [edges for edges, _ in hop], edge_dir)
        return graphs.frontier(g, sample, seeds, edge_dir, *copies), [values for _, values in hop]
    options, guarded = (importance_sampling, random_seed, seed2_contribution), guard(g, request)
    if not routing.obstacle(g):
        # DGL reads -1 as the number of nodes, which is too few for parallel edges.
        fanouts = [arguments.MAX_FANOUT if k < 0 else k for k in request.fanouts[0]]
        if not guarded:
            seeds, request = arguments.seeds(g, nodes), request._replace(fanouts=[fanouts])
            sample, found = stock_kernels.labors(g, seeds, request, *options)
            return graphs.frontier(g, sample, seeds, edge_dir, *copies), found
        fanout = dict(zip(g.canonical_etypes, fanouts, strict=True))
    return original(g, nodes, fanout, edge_dir, prob, *options, *copies, guarded)


SEAMS = seams_of(module("sampling.labor"), "sample_labors", _sample_labors)
