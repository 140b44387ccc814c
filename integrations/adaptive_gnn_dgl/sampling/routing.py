"""Decides whether a sampling call takes our kernels, and counts it either way.

The choice never depends on earlier calls, or ``dgl.seed`` would not repeat a sample.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dgl import DGLGraph

from adaptive_gnn import reporting
from adaptive_gnn_dgl import operands
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.sampling.layout import layout_of

SMALL_GRAPH = 2**16
"""With fewer edges, a run on the CPU seldom earns back the loading of Numba."""
FASTER = "DGL is faster on the CPU"
_HYPERSPARSE_NODES = 2**31

is_checked: ContextVar[bool] = ContextVar("is_checked", default=False)
"""True inside a whole sampler that was left to DGL: its hops get ids that DGL has made."""


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    token = is_checked.set(True)
    try:
        return function(*arguments)
    finally:
        is_checked.reset(token)


def obstacle(g: Any) -> str | None:
    if not isinstance(g, DGLGraph):
        return f"the graph is a {type(g).__name__}"
    if g.is_block:
        return "the graph is a block"
    if HAS_CUDA and g.is_pinned():
        return "the graph is pinned"
    layout = layout_of(g)
    if max(layout.num_nodes) > max(_HYPERSPARSE_NODES, layout.total_edges):
        return "over 2³¹ nodes and fewer edges"
    return operands.obstacle(layout.device)


def may_bypass(g: Any) -> bool:
    return not reporting.strict and layout_of(g).is_on_host


def is_small(g: Any) -> bool:
    return isinstance(g, DGLGraph) and may_bypass(g) and layout_of(g).total_edges < SMALL_GRAPH


def would_take(g: Any) -> bool:
    return obstacle(g) is None and not is_small(g)


def if_few(count: int, limit: int) -> str | None:
    return "small input" if count < limit else None


def takes(g: Any, where: str, slower: str | None = None, must: bool = False) -> bool:
    """``slower`` says why DGL's own code would be faster for this call, if it were on the CPU.
    ``must`` is for a call that DGL gets wrong."""
    if reason := obstacle(g):
        reporting.fall_back(where, reason)
        return False
    layout = layout_of(g)
    reason = "small input" if layout.total_edges < SMALL_GRAPH else slower
    if reason and layout.is_on_host and not must and not reporting.strict:
        reporting.fallback_calls[where, reason] += 1
        return False
    reporting.operator_calls[where, layout.device.type] += 1
    return True
