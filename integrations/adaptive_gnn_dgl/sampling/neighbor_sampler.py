"""``NeighborSampler.sample_blocks``, served whole: no frontier graph is made on the way."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from dgl import NID, DGLGraph
from dgl.dataloading import NeighborSampler
from torch import Tensor

from adaptive_gnn.graph.ids import NARROW_LIMIT
from adaptive_gnn.sampling.groups import GroupSampler, MiniBatch
from adaptive_gnn_dgl.relations import Ends
from adaptive_gnn_dgl.replacing import opaque
from adaptive_gnn_dgl.sampling import arguments, graphs, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.neighbors import fuses_wrongly, leave_whole, needs_only_kernels
from adaptive_gnn_dgl.sampling.seeding import draw_key


def has_own_sampling(g: Any) -> bool:
    """Such a graph gets its hops one by one. Those that reach DGL's function are served there."""
    return not isinstance(g, DGLGraph) or type(g).sample_neighbors is not DGLGraph.sample_neighbors


def group_sampler(sampler: Any, g: Any, uses: int = 1) -> GroupSampler:
    """For a homogeneous graph. It copies the weights."""
    lists, (weights,) = lists_of(g, 0, "in"), arguments.weights(g, sampler.prob)
    fanouts = [arguments.fanouts(g, fanout)[0] for fanout in reversed(sampler.fanouts)]
    prepared = None if weights is None else hops.prepare(lists, weights, uses)
    return GroupSampler(lists, fanouts, weights=prepared, replace=sampler.replace, expand="all")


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


def _hop_by_hop(sampler: Any, g: Any, seeds: list[Tensor], exclude_eids: Any) -> list[Any]:
    weights, excluded = arguments.weights(g, sampler.prob), arguments.exclusions(g, exclude_eids)
    key, blocks = draw_key(), []
    for number, fanout in enumerate(reversed(sampler.fanouts)):
        fanouts, hop_key = arguments.fanouts(g, fanout), key._replace(hop=number)
        hop = hops.draw(g, seeds, fanouts, hop_key, "in", weights, sampler.replace, excluded)
        block, seeds = hops.as_block(g, seeds, hop)
        blocks.append(block)
    return blocks[::-1]


def _sample_blocks(
    original: Callable[..., Any], sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any = None
) -> Any:
    is_plain = sampler.edge_dir == "in" and len(sampler.fanouts) and not has_own_sampling(g)
    if not is_plain:
        return original(sampler, g, seed_nodes, exclude_eids)
    layout = layout_of(g)
    is_whole = exclude_eids is None and layout.is_homogeneous
    is_simple = is_whole and sampler.prob is None
    slower = None if is_simple else routing.if_few_per_type(g, sampler, seed_nodes, exclude_eids)
    must = routing.has_repeats(g, seed_nodes, slower)
    is_ours = routing.takes(g, "NeighborSampler", slower, must)
    if not is_ours:
        if layout.is_on_host and sampler.fused and not fuses_wrongly(g, sampler.fanouts):
            return leave_whole(original, sampler, g, seed_nodes, exclude_eids)
        if not needs_only_kernels(g, sampler, exclude_eids):
            sampler = copy.copy(sampler)
            sampler.fused = False
            return leave_whole(original, sampler, g, seed_nodes, exclude_eids)
    seeds = arguments.seeds(g, seed_nodes)
    if is_ours and (is_simple or (is_whole and hops.repays_all_weights(g))):
        groups = group_sampler(sampler, g)
        with arguments.dgl_errors():
            (batch,) = groups.sample(seeds[0][None], draw_key())
        blocks = blocks_of(g, batch)[2]
    else:
        arguments.check_seeds(g, seed_nodes)
        if is_ours:
            blocks = _hop_by_hop(sampler, g, seeds, exclude_eids)
        else:
            parts = stock_kernels.blocks(g, sampler, seeds)
            blocks = [graphs.block_around(g, *block) for block in parts][::-1]
    if sampler.output_device is not None:
        blocks = [block.to(sampler.output_device) for block in blocks]
    return blocks[0].srcdata[NID], seed_nodes, blocks


SAMPLE_BLOCKS = opaque(NeighborSampler, "sample_blocks", _sample_blocks)
SEAMS = [SAMPLE_BLOCKS]
