"""``sample_neighbors`` and its fused form."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dgl import EID, DGLGraph, sampling
from torch import Tensor

from adaptive_gnn_dgl.replacing import Seam, module
from adaptive_gnn_dgl.sampling import arguments, hops, routing
from adaptive_gnn_dgl.sampling.layout import layout_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_NEIGHBOR = module("sampling.neighbor")
_SEEDS = 2**14
"""From so many on, one hop on the CPU is faster on our kernels."""


def guard(g: Any, weights: list[Tensor | None], excluded: list[Tensor | None]) -> Any:
    """Checks what DGL's own sampler does not. Returns ``exclude_edges`` for it, since it overlooks
    an edge type that is not named in full, and sorts the ids in place."""
    if routing.is_small(g):
        arguments.check_values(weights)
    named = zip(g.canonical_etypes, excluded, strict=True)
    return {etype: ids.clone() for etype, ids in named if ids is not None} or None


def leave_whole(
    original: Callable[..., Any], sampler: Any, g: Any, seed_nodes: Any, exclude_eids: Any
) -> Any:
    """Runs DGL's own code for a sampler of several hops, with one check for all of them."""
    if not routing.is_small(g):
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
    count = arguments.check_seeds(g, nodes)
    fanouts, weights = arguments.fanouts(g, fanout), arguments.weights(g, prob)
    excluded = arguments.exclusions(g, exclude_edges)
    if not routing.takes(g, "sample_neighbors", routing.if_few(count, _SEEDS)):
        return original(*options, guard(g, weights, excluded), fused, mapping)
    seeds, direction = arguments.seeds(g, nodes), arguments.direction(edge_dir)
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
    is_kept_back = options.get("exclude_edges") is not None and g.device.type != "cpu"
    if not is_kept_back or options.get("output_device") is not None or not routing.would_take(g):
        return original(g, *args, **options)
    options.pop("output_device", None)
    return inner.replacement(g, *args, **options)


_INNER = Seam(_NEIGHBOR, "_sample_neighbors", _sample_neighbors)
SEAMS = [
    _INNER,
    Seam(_NEIGHBOR, "sample_neighbors", partial(exclude_on_device, _INNER), also=(sampling,)),
    Seam(DGLGraph, "sample_neighbors", partial(exclude_on_device, _INNER)),
]
