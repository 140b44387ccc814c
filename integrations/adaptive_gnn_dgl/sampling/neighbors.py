"""``sample_neighbors`` and its fused form."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from dgl import EID, DGLGraph, sampling, utils

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import arguments, graphs, hops, routing, stock_kernels
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.layout import layout_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_EXCLUDE_EDGES = 8
"""No earlier argument after the graph is ``exclude_edges``."""


def guard(g: Any, request: Request) -> Any:
    """Checks what DGL's own sampler does not. Returns ``exclude_edges`` for it, since it overlooks
    an edge type that is not named in full, and sorts the ids in place."""
    arguments.check_values_once(g, request.weights)
    named = zip(g.canonical_etypes, request.excluded, strict=True)
    return {etype: ids.clone() for etype, ids in named if ids is not None} or None


def fuses_wrongly(g: Any, request: Request) -> bool:
    """DGL's fused sampler leaves the seeds of a type out of a block's sources unless it samples an
    edge type from there, and it does not clear its table of nodes for int32 ids."""
    layout = layout_of(g)
    is_plain = layout.is_homogeneous and layout.dtype is torch.int64 and layout.total_edges
    return not is_plain or any(0 in hop for hop in request.fanouts)


def leave_whole(
    original: Callable[..., Any], sampler: Any, g: Any, seed_nodes: Any, request: Request
) -> Any:
    """Runs DGL's own code for a sampler of several hops, with one check for all of them."""
    arguments.check_seeds(g, seed_nodes)
    excluded = guard(g, request)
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
    g = pinning.beside(g, nodes)
    options = g, nodes, fanout, edge_dir, prob, replace, copy_ndata, copy_edata, _dist_training
    if routing.is_checked.get():
        return original(*options, exclude_edges, fused, mapping)
    arguments.check_seeds(g, nodes)
    request = Request.of(g, [fanout], prob, exclude_edges, edge_dir, replace)
    layout, slower = layout_of(g), routing.for_hop(g, arguments.count(nodes), request)
    must = fused and (not layout.is_on_host or (edge_dir == "in" and fuses_wrongly(g, request)))
    if not routing.takes(g, "sample_neighbors", slower, must):
        guarded = guard(g, request)
        if guarded or fused or _dist_training or routing.obstacle(g):
            return original(*options, guarded, fused, mapping)
        seeds = arguments.seeds(g, nodes)
        sample = stock_kernels.neighbours(g, seeds, request)
        return graphs.frontier(g, sample, seeds, edge_dir, copy_ndata, copy_edata)
    seeds = arguments.seeds(g, nodes)
    if fused and not _dist_training:
        ((sources, _, edges, ids),) = hops.layers(g, seeds, request)
        edge_ids = ids if copy_edata else None
        return graphs.block(g, sources, seeds, edges, edge_ids, copy_ndata, edge_dir == "out")
    sample = hops.as_sample(g, seeds, hops.draw(g, seeds, request, draw_key()), edge_dir)
    if not _dist_training:
        return graphs.frontier(g, sample, seeds, edge_dir, copy_ndata, copy_edata)
    frontier = graphs.frontier(g, sample, seeds, edge_dir, False, False)
    for frame, own_ids in zip(frontier._edge_frames, sample[1], strict=True):
        frame[EID] = own_ids.to(layout.dtype)
    return frontier


def _exclude_on_device(
    inner: Seam, original: Callable[..., Any], g: Any, *args: Any, **options: Any
) -> Any:
    """On a GPU, DGL's public function would keep ``exclude_edges`` from the one that we serve."""
    g = pinning.beside(g, args[0] if args else options.get("nodes"))
    may_exclude = options.get("exclude_edges") is not None or len(args) > _EXCLUDE_EDGES
    if not may_exclude or layout_of(g).is_on_host or routing.obstacle(g):
        return original(g, *args, **options)
    options = inspect.signature(original).bind(g, *args, **options).arguments
    device = options.pop("output_device", None)
    options.pop("_dist_training", None)
    result = inner.replacement(**options)
    return result if device is None else utils.recursive_apply(result, lambda x: x.to(device))


def seams_of(owner: Any, name: str, serve: Callable[..., Any]) -> list[Seam]:
    """For a sampler that DGL has as a private function, a public one and a method."""
    inner = opaque(owner, f"_{name}", serve)
    outer = partial(_exclude_on_device, inner)
    return [inner, opaque(owner, name, outer, also=(sampling,)), opaque(DGLGraph, name, outer)]


SEAMS = seams_of(module("sampling.neighbor"), "sample_neighbors", _sample_neighbors)
