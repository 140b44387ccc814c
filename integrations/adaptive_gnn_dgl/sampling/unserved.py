"""Keeps the samplers that stay with DGL from crashing on a seed that is out of range."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dgl import DGLGraph, sampling

from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling.arguments import check_seeds


def _biased(original: Callable[..., Any], g: Any, nodes: Any, *args: Any, **kwargs: Any) -> Any:
    check_seeds(g, nodes)
    return original(g, nodes, *args, **kwargs)


def _select_topk(
    original: Callable[..., Any],
    g: Any,
    k: Any,
    weight: str,
    nodes: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    check_seeds(g, nodes)
    return original(g, k, weight, nodes, *args, **kwargs)


_NEIGHBOR = module("sampling.neighbor")
SEAMS = [
    opaque(_NEIGHBOR, "sample_neighbors_biased", _biased, also=(sampling,)),
    opaque(DGLGraph, "sample_neighbors_biased", _biased),
    opaque(_NEIGHBOR, "select_topk", _select_topk, also=(sampling,)),
    opaque(DGLGraph, "select_topk", _select_topk),
]
