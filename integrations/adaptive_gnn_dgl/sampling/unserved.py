"""Keeps the samplers that stay with DGL from crashing on a seed that is out of range."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dgl import DGLGraph, sampling

from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling.arguments import check_seeds


def _checked(place: int, original: Callable[..., Any], g: Any, *args: Any, **kwargs: Any) -> Any:
    """``place`` is that of ``nodes`` among the arguments after the graph."""
    check_seeds(g, args[place] if len(args) > place else kwargs.get("nodes"))
    return original(g, *args, **kwargs)


SEAMS = [
    opaque(owner, name, partial(_checked, place), also)
    for name, place in (("sample_neighbors_biased", 0), ("select_topk", 2))
    for owner, also in ((module("sampling.neighbor"), (sampling,)), (DGLGraph, ()))
]
