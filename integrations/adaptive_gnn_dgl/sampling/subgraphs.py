"""The samplers that return an induced subgraph: ShaDow and GraphSAINT."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from dgl import NID, DGLError, dataloading
from dgl.dataloading import SAINTSampler, ShaDowKHopSampler
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.capture.seams import Bypassed, Declined, count
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling.algorithms import saint_rules
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.relations import Ends, kept, relation_of
from adaptive_gnn_dgl.replacing import opaque
from adaptive_gnn_dgl.sampling import arguments, graphs, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.neighbor_sampler import has_own_sampling
from adaptive_gnn_dgl.sampling.neighbors import leave_whole
from adaptive_gnn_dgl.sampling.seeding import draw_key


def _induce(
    g: Any,
    nodes: Sequence[Tensor],
    excluded: Sequence[Tensor | None],
    direction: str,
    seeds: Any = (),
) -> Any:
    """The subgraph of ``nodes``, from the lists of this ``direction``. Only ``seeds`` may repeat
    among them: then each place has the node's own list, whereas DGL would make up edges."""
    layout, found = layout_of(g), []
    may_be_left = layout.is_on_host and routing.may_bypass(g)
    if may_be_left and all(ids is None for ids in excluded) and not arguments.repeat(seeds):
        count(Bypassed(routing.CPU_FASTER), "induced subgraph")
        return g.subgraph({n: ids.to(layout.dtype) for n, ids in zip(g.ntypes, nodes, strict=True)})
    for etype, (own, other) in enumerate(layout.sides(direction)):
        if layout.num_edges[etype] and len(nodes[own]) and len(nodes[other]):
            edges = induced(lists_of(g, etype, direction), nodes[own], nodes[other])
            found.append(hops.without(edges, excluded[etype]))
        else:
            found.append(hops.no_edges(g))
    ends = [Ends(edges.owners, edges.neighbours, "u") for edges in found]
    if direction == "in":
        ends = [pair.reversed() for pair in ends]
    return graphs.subgraph(g, nodes, ends, [edges.edge_ids for edges in found])


def _deliver(subgraph: Any, device: Any, node_features: Any, edge_features: Any) -> Any:
    subgraph = subgraph.to(device)
    dataloading.set_node_lazy_features(subgraph, node_features)
    dataloading.set_edge_lazy_features(subgraph, edge_features)
    return subgraph


def _shadow(
    original: Callable[..., Any], sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    if has_own_sampling(g):
        raise Declined
    g = pinning.beside(g, seed_nodes)
    if reason := routing.obstacle(g):
        raise Declined(reason, "ShaDowKHopSampler")
    request = Request.of_sampler(g, sampler, exclude_eids)
    is_ours = routing.takes_mini_batch(g, "ShaDowKHopSampler", seed_nodes, request)
    if not is_ours and (request.excludes or not request.fanouts):
        return leave_whole(original, sampler, g, seed_nodes, request)
    arguments.check_seeds(g, seed_nodes)
    nodes = arguments.seeds(g, seed_nodes)
    if is_ours:
        for sources, *_ in hops.layers(g, nodes, request):
            nodes = sources
        subgraph = _induce(g, nodes, request.excluded, "in", seed_nodes)
    else:
        *_, (_, nodes, _, _) = stock_kernels.blocks(g, nodes, request)
        subgraph = g.subgraph(dict(zip(g.ntypes, nodes, strict=True)))
    features = sampler.prefetch_node_feats, sampler.prefetch_edge_feats
    subgraph = _deliver(subgraph, sampler.output_device, *features)
    return subgraph.ndata[NID], seed_nodes, subgraph


def _draw_items(g: Any, name: str, weigh: Callable[[], Tensor], budget: Any, key: Key) -> Tensor:
    """Draws with replacement. The weights follow from the degrees, so the graph keeps them."""

    def make() -> Weights:
        with building(layout_of(g).no_ids()):
            return saint_rules.urn_of(weigh())

    with arguments.dgl_errors():
        budget = checks.size(budget, "budget")
    urn = kept(g._graph, name, make)
    rows = urn.adjacency.offsets.new_zeros(budget)
    return sample_hop(urn.adjacency, rows, 1, key, weights=urn, replace=True).neighbours


def _by_node(g: Any, budget: Any) -> Tensor:
    """As in DGL, these nodes and the roots of walks follow PyTorch's generator."""
    weigh = partial(saint_rules.dgl_node_weights, lists_of(g, 0, "out"))
    return _draw_items(g, "SAINT's nodes", weigh, budget, make_key())


def _by_edge(g: Any, budget: Any) -> Tensor:
    src, dst, _ = relation_of(g._graph).ends
    lists = lists_of(g, 0, "out"), lists_of(g, 0, "in")
    weigh = partial(saint_rules.dgl_edge_weights, src, dst, *lists)
    edges = _draw_items(g, "SAINT's edges", weigh, budget, draw_key())
    return torch.cat([src[edges], dst[edges]])


def _by_walk(g: Any, budget: Any) -> Tensor:
    (num_roots, length), lists = budget, lists_of(g, 0, "out")
    with arguments.dgl_errors():
        shape = (checks.size(num_roots, "the number of roots"),)
        roots = torch.randint(lists.num_rows, shape, device="cpu")
        traces = walk(lists, roots.to(lists.device), length, draw_key()).nodes
    return torch.where(traces < 0, traces[:, :1], traces)


_MODES = {
    SAINTSampler.node_sampler: _by_node,
    SAINTSampler.edge_sampler: _by_edge,
    SAINTSampler.walk_sampler: _by_walk,
}


def _saint(original: Callable[..., Any], sampler: Any, g: Any, indices: Any) -> Any:
    mode = _MODES.get(getattr(sampler.sampler, "__func__", None))
    slower = routing.for_saint(g, mode is _by_node, mode is _by_edge)
    if refusal := routing.refusal_of(g, "SAINTSampler", slower):
        raise refusal
    if not layout_of(g).is_homogeneous or not layout_of(g).num_nodes[0]:
        raise DGLError(f"SAINTSampler needs a homogeneous graph that has nodes, got {g}")
    if mode is None or (sampler.cache and sampler.prob is not None):  # the user's own choice
        subgraph = g.subgraph(sampler.sampler(g))
    else:
        subgraph = _induce(g, [mode(g, sampler.budget).unique()], [None], "out")
    return _deliver(subgraph, sampler.output_device, sampler.prefetch_ndata, sampler.prefetch_edata)


_SHADOW = opaque(ShaDowKHopSampler, "sample", _shadow)
# Edge prediction counts the arguments of this method, and does not look through a wrapper.
_SHADOW.replacement.__signature__ = inspect.signature(_SHADOW.original)
SEAMS = [_SHADOW, opaque(SAINTSampler, "sample", _saint)]
