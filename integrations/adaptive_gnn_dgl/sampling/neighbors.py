"""``sample_neighbors`` and its fused form."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from dgl import EID, DGLGraph, sampling, utils
from torch import Tensor

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import arguments, cuda_build, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.layout import layout_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_NEIGHBOR = module("sampling.neighbor")
_EXCLUDE_EDGES = 8
"""No earlier argument after the graph is ``exclude_edges``."""
_SEEDS = 2**14
"""From so many on, one hop on the CPU is faster on our kernels."""


def guard(g: Any, weights: list[Tensor | None], excluded: list[Tensor | None]) -> Any:
    """Checks what DGL's own sampler does not. Returns ``exclude_edges`` for it, since it overlooks
    an edge type that is not named in full, and sorts the ids in place."""
    arguments.check_values_once(g, weights)
    named = zip(g.canonical_etypes, excluded, strict=True)
    return {etype: ids.clone() for etype, ids in named if ids is not None} or None


def fuses_wrongly(g: Any, fanouts: Iterable[Any]) -> bool:
    """DGL's fused sampler leaves the seeds of a type out of a block's sources unless it samples an
    edge type from there, and it does not clear its table of nodes for int32 ids."""
    layout = layout_of(g)
    is_plain = layout.is_homogeneous and layout.dtype is torch.int64 and layout.total_edges
    return not is_plain or any(0 in arguments.fanouts(g, fanout) for fanout in fanouts)


def needs_only_kernels(g: Any, sampler: Any, exclude_eids: Any) -> bool:
    """Whether a sampler of several hops that is left to DGL can do without DGL's Python."""
    if routing.obstacle(g) or not len(sampler.fanouts):
        return False
    return all(ids is None for ids in arguments.exclusions(g, exclude_eids))


def leave_whole(
    original: Callable[..., Any], sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any
) -> Any:
    """Runs DGL's own code for a sampler of several hops, with one check for all of them."""
    if routing.obstacle(g):
        return original(sampler, g, seed_nodes, exclude_eids)
    arguments.check_seeds(g, seed_nodes)
    for fanout in sampler.fanouts:
        arguments.fanouts(g, fanout)
    excluded = guard(g, arguments.weights(g, sampler.prob), arguments.exclusions(g, exclude_eids))
    if excluded and len(g.etypes) == 1:
        (excluded,) = excluded.values()
    return routing.checked(original, sampler, g, seed_nodes, excluded)


def _sample_neighbors(
    original: Callable[..., Any],
    g: Any,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: Any = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    _dist_training: bool = False,
    exclude_edges: Any = None,
    fused: bool = False,
    mapping: Any = None,
) -> Any:
    options = g, nodes, fanout, edge_dir, prob, replace, copy_ndata, copy_edata, _dist_training
    if routing.is_checked.get():
        return original(*options, exclude_edges, fused, mapping)
    arguments.check_seeds(g, nodes)
    fanouts, weights = arguments.fanouts(g, fanout), arguments.weights(g, prob)
    excluded, direction = arguments.exclusions(g, exclude_edges), arguments.direction(edge_dir)
    count = arguments.count(nodes)
    if layout_of(g).is_on_host:
        slower = routing.if_few(count, _SEEDS)
        must = fused and direction == "in" and fuses_wrongly(g, [fanout])
    else:
        slower, must = cuda_build.for_hop(g, count, fanouts, direction, weights, excluded), fused
    if not routing.takes(g, "sample_neighbors", slower, must):
        guarded = guard(g, weights, excluded)
        if guarded or fused or _dist_training or routing.obstacle(g):
            return original(*options, guarded, fused, mapping)
        seeds = arguments.seeds(g, nodes)
        sample = stock_kernels.neighbours(g, seeds, fanouts, direction, weights, replace)
        return stock_kernels.as_frontier(g, seeds, sample, direction, copy_ndata, copy_edata)
    seeds = arguments.seeds(g, nodes)
    hop = hops.draw(g, seeds, fanouts, draw_key(), direction, weights, replace, excluded)
    if _dist_training:
        frontier = hops.as_frontier(g, seeds, hop, direction, False, False)
        for frame, drawn in zip(frontier._edge_frames, hop, strict=True):
            frame[EID] = drawn.edge_ids.to(layout_of(g).dtype)
        return frontier
    if fused:
        return hops.as_block(g, seeds, hop, direction, copy_ndata, copy_edata)[0]
    return hops.as_frontier(g, seeds, hop, direction, copy_ndata, copy_edata)


def exclude_on_device(
    inner: Seam, original: Callable[..., Any], g: Any, *args: Any, **options: Any
) -> Any:
    """On a GPU, DGL's public function would keep ``exclude_edges`` from the one that we serve."""
    may_exclude = options.get("exclude_edges") is not None or len(args) > _EXCLUDE_EDGES
    if not may_exclude or layout_of(g).is_on_host or routing.obstacle(g):
        return original(g, *args, **options)
    options = inspect.signature(original).bind(g, *args, **options).arguments
    device = options.pop("output_device", None)
    options.pop("_dist_training", None)
    result = inner.replacement(**options)
    return result if device is None else utils.recursive_apply(result, lambda x: x.to(device))


_INNER = opaque(_NEIGHBOR, "_sample_neighbors", _sample_neighbors)
SEAMS = [
    _INNER,
    opaque(_NEIGHBOR, "sample_neighbors", partial(exclude_on_device, _INNER), also=(sampling,)),
    opaque(DGLGraph, "sample_neighbors", partial(exclude_on_device, _INNER)),
]
