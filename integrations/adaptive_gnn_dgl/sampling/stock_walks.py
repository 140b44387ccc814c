"""Keeps DGL's own walks from following edges of weight zero, or edges that do not exist."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_NEGLIGIBLE = 2.0**-64
"""Of the least weight that is not 0."""


def _without_zero_weights(g: Any, prob: Any) -> Any:
    """At a node whose weights are all zero, DGL would read past its edges. A negligible weight is
    drawn only there, and :func:`_cut` then ends the walk."""
    safe = g
    for etype, frame in enumerate(g._edge_frames):
        if prob in frame and (weights := frame[prob]).count_nonzero() < weights.numel():
            safe = g.local_var() if safe is g else safe
            weights, tiny = weights.detach(), torch.finfo(weights.dtype).tiny
            least = weights.masked_fill(weights == 0, 1).min()
            raised = weights.where(weights != 0, (least * _NEGLIGIBLE).clamp(min=tiny))
            safe._edge_frames[etype][prob] = raised.pin_memory() if g.is_pinned() else raised
    return safe


def _cut(traces: Tensor, eids: Tensor, g: Any, prob: str, metapath: Any = None) -> None:
    """Pads each walk from its first edge of weight zero."""
    etypes = [g.get_etype_id(etype) for etype in metapath or [None] * eids.shape[1]]
    is_zero = torch.zeros_like(eids, dtype=torch.bool)
    for etype in set(etypes):
        if prob in (frame := g._edge_frames[etype]) and frame[prob].numel():
            weights, steps = (
                frame[prob].reshape(-1),
                [i for i, e in enumerate(etypes) if e == etype],
            )
            taken = eids[:, steps].clamp(min=0).to(weights.device)
            is_zero[:, steps] = (weights[taken] == 0).to(eids.device)
    ended = is_zero.cumsum(1) > 0
    eids.masked_fill_(ended, -1)
    traces[:, 1:].masked_fill_(ended, -1)


def random_walk(original: Callable[..., Any], g: Any, nodes: Any, **options: Any) -> Any:
    safe = _without_zero_weights(g, options.get("prob"))
    if safe is g:
        return original(g, nodes, **options)
    traces, eids, types = original(safe, nodes, **options | {"return_eids": True})
    _cut(traces, eids, g, options["prob"], options.get("metapath"))
    return (traces, eids, types) if options.get("return_eids") else (traces, types)


def node2vec(
    original: Callable[..., Any],
    g: Any,
    nodes: Any,
    p: float,
    q: float,
    walk_length: int,
    prob: Any = None,
    return_eids: bool = False,
) -> Any:
    """DGL walks only on the CPU, so a graph on a GPU goes there and the walks come back."""
    host = g.cpu()
    if host is not g and isinstance(nodes, Tensor):
        nodes = nodes.cpu()
    safe = _without_zero_weights(host, prob)
    traces, eids = original(safe, nodes, p, q, walk_length, prob, True)
    if safe is not host:
        _cut(traces, eids, host, prob)
    return (traces.to(g.device), eids.to(g.device)) if return_eids else traces.to(g.device)
