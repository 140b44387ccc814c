"""``NeighborSampler.sample_blocks``, served whole: no frontier graph is made on the way."""

from __future__ import annotations

import copy
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from dgl import NID, DGLGraph
from dgl.dataloading import NeighborSampler
from torch import Tensor

from adaptive_gnn.capture.seams import Declined, count
from adaptive_gnn.graph.ids import NARROW_LIMIT
from adaptive_gnn.sampling.gathering import as_dtype, owned
from adaptive_gnn.sampling.groups import GroupSampler, as_neighbourhood
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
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


def _copies(
    ids: Tensor,
    cut: Callable[[Tensor], list[Tensor]],
    dtype: torch.dtype,
    firsts: list[int] | None = None,
) -> list[Tensor]:
    """Each has its own allocation, by whose address DGL's ``record_stream`` looks an array up."""
    if ids.is_cpu and not firsts:  # one pass counts for more than few launches
        return [part.to(dtype, copy=True) for part in cut(ids)]
    return owned(cut(as_dtype(ids, dtype)), firsts)


def blocks_of(g: Any, sample: Neighbourhood) -> list[Any]:
    """From the input to the seeds. They keep none of the group's memory."""
    layout, depth = layout_of(g), len(next(iter(sample.edge_counts.values())))
    dtype = ends_dtype = layout.dtype
    if graphs.is_mirrored(layout) and sample.node_ids.shape[0] < NARROW_LIMIT:
        ends_dtype = torch.int32  # which message passing then uses as it is
    sizes = [count for counts in sample.edge_counts.values() for count in counts]
    firsts = [first for first in sample.first_edges.values() for _ in range(depth)]

    def stages(ids: Tensor) -> list[Tensor]:
        types = zip(sample.by_type(ids).values(), sample.node_counts.values(), strict=True)
        return [own[:end] for own, counts in types for end in accumulate(counts)]

    def parts(ids: Tensor) -> list[Tensor]:
        rows = ids.unbind() if ids.dim() == 2 else [ids]
        return [part for row in rows for part in row.split_with_sizes(sizes)]

    nodes = _copies(sample.node_ids, stages, dtype)
    edge_ids = _copies(sample.edge_ids, parts, dtype, firsts if any(firsts) else None)
    sides = _copies(sample.edge_index, parts, ends_dtype)
    edges = [Ends(src, dst, "v") for src, dst in zip(sides, sides[len(sizes) :], strict=False)]
    layers = [nodes[stage :: depth + 1] for stage in range(depth + 1)]
    return [
        graphs.block(g, layers[hop + 1], layers[hop], edges[hop::depth], edge_ids[hop::depth])
        for hop in reversed(range(depth))
    ]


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
        blocks = blocks_of(g, as_neighbourhood(batch))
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
