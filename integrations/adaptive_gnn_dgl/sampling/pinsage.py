"""``RandomWalkNeighborSampler``, and with it ``PinSAGESampler``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dgl
from torch import Tensor

from adaptive_gnn.sampling.algorithms.pinsage import top_visits
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_dgl.relations import Ends, kept
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import arguments, cuda_build, graphs, routing, stock_kernels, walks
from adaptive_gnn_dgl.sampling.layout import layout_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_PINSAGE = module("sampling.pinsage")
_Visits = tuple[Tensor, Tensor, Tensor]
"""The nodes that were visited most, the seed of each, and how often."""


def _without_edges(g: Any, ntype: str) -> Any:
    def make() -> Any:
        ids = layout_of(g).no_ids()
        return dgl.heterograph({(ntype, "_E", ntype): (ids, ids)}, {ntype: g.num_nodes(ntype)})

    return kept(g._graph, f"the nodes {g.get_ntype_id(ntype)} named {ntype}", make)


def _by_us(sampler: Any, seeds: Tensor, etypes: list[int], stops: float | Tensor) -> _Visits:
    g, stride = sampler.G, sampler.metapath_hops
    relations = walks.path(g, etypes, arguments.weights(g, None))
    with arguments.dgl_errors():
        starts = seeds.repeat_interleave(sampler.num_random_walks)
        ends = walk(relations, starts, len(etypes), draw_key(), stop_prob=stops).nodes[:, 1:]
        shape = len(seeds), sampler.num_random_walks * (len(etypes) // stride)
        visits = top_visits(ends[:, stride - 1 :: stride].reshape(shape), sampler.num_neighbors)
    return visits.neighbours, seeds.index_select(0, visits.owners), visits.counts


def _by_stock(sampler: Any, seeds: Tensor, etypes: list[int], stops: float | Tensor) -> _Visits:
    stride, walkers = sampler.metapath_hops, sampler.num_random_walks
    paths = stock_kernels.walk(sampler.G, seeds.repeat_interleave(walkers), etypes, stops)[0]
    each = walkers * (len(etypes) // stride)
    visits = paths[:, stride::stride].reshape(-1), seeds.repeat_interleave(each)
    src, dst, counts = _PINSAGE._select_pinsage_neighbors(*visits, each, sampler.num_neighbors)
    return src, dst, counts


def _slower(sampler: Any, seed_nodes: Any) -> str | None:
    if layout_of(sampler.G).is_on_host:
        return routing.FASTER
    steps = arguments.count(seed_nodes) * sampler.num_random_walks * len(sampler.full_metapath)
    if sampler.num_neighbors < 1:
        return None
    return cuda_build.for_walk(sampler.G, steps, None, sampler.restart_prob)


def _sample(original: Callable[..., Any], sampler: Any, seed_nodes: Any) -> Any:
    g = sampler.G
    is_ours = routing.takes(g, "PinSAGE", _slower(sampler, seed_nodes))
    if not is_ours and (layout_of(g).is_on_host or routing.obstacle(g)):
        return original(sampler, seed_nodes)
    etypes = walks.edge_types(g, sampler.full_metapath, None)
    if not etypes:
        raise dgl.DGLError(f"num_traversals must be at least 1, got {sampler.num_traversals}")
    seeds = walks.starts_of(g, seed_nodes, etypes[0])
    stops = walks.stops_of(sampler.restart_prob, len(etypes))
    src, dst, counts = (_by_us if is_ours else _by_stock)(sampler, seeds, etypes, stops)
    result = graphs.frontier(_without_edges(g, sampler.ntype), [Ends(src, dst)], None)
    result._edge_frames[0][sampler.weight_column] = counts.to(seeds.dtype)
    return result


SEAMS = [opaque(dgl.sampling.RandomWalkNeighborSampler, "__call__", _sample)]
