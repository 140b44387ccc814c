"""``RandomWalkNeighborSampler``, and with it ``PinSAGESampler``."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import dgl
from torch import Tensor

from adaptive_gnn.capture.seams import Bypassed, count
from adaptive_gnn.sampling.algorithms.pinsage import most_visited
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.relations import Ends, kept
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import arguments, graphs, routing, stock_kernels, walks
from adaptive_gnn_dgl.sampling.layout import Layout, layout_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_PINSAGE = module("sampling.pinsage")
_Visits = tuple[Tensor, Tensor, Tensor]
"""The nodes that were visited most, the seed of each, and how often."""


def _bare_layout(g: Any, ntype: str) -> Layout:
    """Of a graph with the nodes of this type, and one edge type among them."""

    def make() -> Layout:
        ids = layout_of(g).no_ids()
        sizes = {ntype: g.num_nodes(ntype)}
        return layout_of(dgl.heterograph({(ntype, "_E", ntype): (ids, ids)}, sizes))

    return kept(g._graph, f"the nodes {g.get_ntype_id(ntype)} named {ntype}", make)


def _by_us(sampler: Any, seeds: Tensor, etypes: list[int], stops: Any) -> _Visits:
    path = walks.path(sampler.G, etypes, arguments.weights(sampler.G, None))
    shape = sampler.num_random_walks, len(etypes), sampler.metapath_hops
    with arguments.dgl_errors():
        visits = most_visited(path, seeds, sampler.num_neighbors, draw_key(), *shape, stops)
    return visits.neighbours, seeds.index_select(0, visits.owners), visits.counts


def _by_stock(sampler: Any, seeds: Tensor, etypes: list[int], stops: Any) -> _Visits:
    stride, walkers = sampler.metapath_hops, sampler.num_random_walks
    paths = stock_kernels.walk(sampler.G, seeds.repeat_interleave(walkers), etypes, stops)[0]
    each = walkers * (len(etypes) // stride)
    visits = paths[:, stride::stride].reshape(-1), seeds.repeat_interleave(each)
    src, dst, counts = _PINSAGE._select_pinsage_neighbors(*visits, each, sampler.num_neighbors)
    return src, dst, counts


def _slower(sampler: Any, seed_nodes: Any) -> str | None:
    if layout_of(sampler.G).is_on_host:
        return routing.CPU_FASTER
    steps = arguments.count(seed_nodes) * sampler.num_random_walks * len(sampler.full_metapath)
    if sampler.num_neighbors < 1:
        return None
    return routing.for_walk(sampler.G, steps, None, sampler.restart_prob)


def _sample(original: Callable[..., Any], sampler: Any, seed_nodes: Any) -> Any:
    g, visit = pinning.beside(sampler.G, seed_nodes), _by_us
    if g is not sampler.G:
        sampler = copy.copy(sampler)
        sampler.G = g
    if refusal := routing.refusal_of(g, "PinSAGE", _slower(sampler, seed_nodes)):
        if layout_of(g).is_on_host or not isinstance(refusal, Bypassed):
            raise refusal
        count(refusal, "PinSAGE")
        visit = _by_stock
    etypes = walks.edge_types(g, sampler.full_metapath, None)
    if not etypes:
        raise dgl.DGLError(f"num_traversals must be at least 1, got {sampler.num_traversals}")
    seeds = walks.starts_of(g, seed_nodes, etypes[0])
    stops = walks.stops_of(sampler.restart_prob, len(etypes))
    src, dst, counts = visit(sampler, seeds, etypes, stops)
    layout = _bare_layout(g, sampler.ntype)
    gidx = graphs.index(layout, False, layout.num_nodes, [Ends(src, dst)])
    result = dgl.DGLGraph(gidx, [sampler.ntype], ["_E"])
    result._edge_frames[0][sampler.weight_column] = counts.to(seeds.dtype)
    return result


SEAMS = [opaque(dgl.sampling.RandomWalkNeighborSampler, "__call__", _sample)]
