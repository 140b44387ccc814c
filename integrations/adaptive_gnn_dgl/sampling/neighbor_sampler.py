"""``NeighborSampler.sample_blocks``, served whole: no frontier graph is made on the way."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from dgl import NID, DGLGraph
from dgl.dataloading import NeighborSampler
from torch import Tensor

from adaptive_gnn.capture.seams import Declined, count
from adaptive_gnn.graph.ids import NARROW_LIMIT
from adaptive_gnn.sampling.groups import GroupSampler, MiniBatch
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.relations import Ends
from adaptive_gnn_dgl.replacing import opaque
from adaptive_gnn_dgl.sampling import arguments, graphs, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.neighbors import fuses_wrongly, leave_whole
from adaptive_gnn_dgl.sampling.seeding import draw_key


def has_own_sampling(g: Any) -> bool:
    """Such a graph gets its hops one by one. Those that reach DGL's function are served there."""
    return not isinstance(g, DGLGraph) or type(g).sample_neighbors is not DGLGraph.sample_neighbors


def group_sampler(g: Any, request: Request, uses: int = 1) -> GroupSampler:
    """Samples all hops of a homogeneous graph together. It copies the weights."""
    lists, (values,), fanouts = lists_of(g, 0, "in"), request.weights, request.fanouts
    weights = None if values is None else arguments.prepared(lists, values, uses)
    counts = [fanout for (fanout,) in fanouts]
    return GroupSampler(lists, counts, weights=weights, replace=request.replace, expand="all")


def blocks_of(g: Any, batch: MiniBatch) -> tuple[Tensor, Tensor, list[Any]]:
    """The input nodes, the output nodes and the blocks, which keep none of the group's memory."""
    layout, blocks, begin = layout_of(g), [], 0
    dtype = ends_dtype = layout.dtype
    if graphs.is_mirrored(layout) and batch.node_ids.shape[0] < NARROW_LIMIT:
        ends_dtype = torch.int32  # which message passing then uses as it is
    num_nodes, *new_nodes = batch.num_sampled_nodes
    seeds = nodes = batch.node_ids[:num_nodes].to(dtype, copy=True)
    for new, num_edges in zip(new_nodes, batch.num_sampled_edges, strict=True):
        num_nodes, end, destinations = num_nodes + new, begin + num_edges, nodes
        nodes = batch.node_ids[:num_nodes].to(dtype, copy=True)
        ends = batch.edge_index[:, begin:end]
        if graphs.is_mirrored(layout):
            src, dst = ends.to(ends_dtype, copy=True).unbind()
        else:  # DGL's record_stream looks an array up by the address of its allocation
            src, dst = (side.to(dtype, copy=True) for side in ends.unbind())
        edge_ids = batch.edge_ids[begin:end].to(dtype, copy=True)
        blocks.append(graphs.block(g, [nodes], [destinations], [Ends(src, dst, "v")], [edge_ids]))
        begin = end
    return nodes, seeds, blocks[::-1]


def _may_fuse(sampler: Any, g: Any, request: Request) -> bool:
    return layout_of(g).is_on_host and sampler.fused and not fuses_wrongly(g, request)


def _for_stock(sampler: Any, g: Any, request: Request) -> Any:
    """The sampler, or a copy that does not fuse where DGL would do so wrongly."""
    if not _may_fuse(sampler, g, request):
        sampler = copy.copy(sampler)
        sampler.fused = False
    return sampler


def _sample_blocks(
    original: Callable[..., Any], sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    if sampler.edge_dir != "in" or not len(sampler.fanouts) or has_own_sampling(g):
        raise Declined
    g = pinning.beside(g, seed_nodes)
    if reason := routing.obstacle(g):
        count(Declined(reason), "NeighborSampler")
        stock = _for_stock(sampler, g, Request.of_sampler(g, sampler))
        return original(stock, g, seed_nodes, exclude_eids)
    layout, request = layout_of(g), Request.of_sampler(g, sampler, exclude_eids)
    is_whole = exclude_eids is None and layout.is_homogeneous
    is_simple = is_whole and sampler.prob is None
    is_ours = routing.takes_mini_batch(g, "NeighborSampler", seed_nodes, request, is_simple)
    if not is_ours and (request.excludes or _may_fuse(sampler, g, request)):
        return leave_whole(original, _for_stock(sampler, g, request), g, seed_nodes, request)
    seeds = arguments.seeds(g, seed_nodes)
    if is_ours and (is_simple or (is_whole and hops.reads_all_weights(g))):
        groups = group_sampler(g, request)
        with arguments.dgl_errors():
            (batch,) = groups.sample(seeds[0][None], draw_key())
        blocks = blocks_of(g, batch)[2]
    else:
        arguments.check_seeds(g, seed_nodes)
        if is_ours:
            blocks = [graphs.block(g, *layer) for layer in hops.layers(g, seeds, request)][::-1]
        else:
            parts = stock_kernels.blocks(g, seeds, request)
            blocks = [graphs.block_around(g, *block) for block in parts][::-1]
    if sampler.output_device is not None:
        blocks = [block.to(sampler.output_device) for block in blocks]
    return blocks[0].srcdata[NID], seed_nodes, blocks


SAMPLE_BLOCKS = opaque(NeighborSampler, "sample_blocks", _sample_blocks)
SEAMS = [SAMPLE_BLOCKS]
