"""``RandomWalkNeighborSampler``, and with it ``PinSAGESampler``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dgl

from adaptive_gnn.sampling.algorithms.pinsage import top_visits
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_dgl.relations import Ends, kept
from adaptive_gnn_dgl.replacing import Seam
from adaptive_gnn_dgl.sampling import arguments, graphs, routing, walks
from adaptive_gnn_dgl.sampling.layout import layout_of
from adaptive_gnn_dgl.sampling.seeding import draw_key


def _without_edges(g: Any, ntype: str) -> Any:
    def make() -> Any:
        ids = layout_of(g).no_ids()
        return dgl.heterograph({(ntype, "_E", ntype): (ids, ids)}, {ntype: g.num_nodes(ntype)})

    return kept(g._graph, f"the nodes {g.get_ntype_id(ntype)} named {ntype}", make)


def _sample(original: Callable[..., Any], sampler: Any, seed_nodes: Any) -> Any:
    g, stride = sampler.G, sampler.metapath_hops
    if not routing.takes(g, "PinSAGE", routing.FASTER, must=g.device.type != "cpu"):
        return original(sampler, seed_nodes)
    etypes = walks.edge_types(g, sampler.full_metapath, None)
    if not etypes:
        raise dgl.DGLError(f"num_traversals must be at least 1, got {sampler.num_traversals}")
    seeds = walks.starts_of(g, seed_nodes, etypes[0])
    relations = walks.path(g, etypes, arguments.weights(g, None))
    stops = walks.stops_of(sampler.restart_prob, len(etypes))
    with arguments.dgl_errors():
        starts = seeds.repeat_interleave(sampler.num_random_walks)
        ends = walk(relations, starts, len(etypes), draw_key(), stop_prob=stops).nodes[:, 1:]
        shape = len(seeds), sampler.num_random_walks * (len(etypes) // stride)
        visits = top_visits(ends[:, stride - 1 :: stride].reshape(shape), sampler.num_neighbors)
    edges = Ends(visits.neighbours, seeds.index_select(0, visits.owners))
    result = graphs.frontier(_without_edges(g, sampler.ntype), [edges], None)
    result._edge_frames[0][sampler.weight_column] = visits.counts.to(seeds.dtype)
    return result


SEAMS = [Seam(dgl.sampling.RandomWalkNeighborSampler, "__call__", _sample)]
