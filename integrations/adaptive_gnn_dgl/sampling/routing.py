"""Decides whether a sampling call takes our kernels, and counts it either way.

The choice never depends on earlier calls, or ``dgl.seed`` would not repeat a sample.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from dgl import DGLGraph

from adaptive_gnn import reporting
from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.sampling import arguments, cuda_build
from adaptive_gnn_dgl.sampling.layout import layout_of

SMALL_GRAPH = 2**12
"""With fewer edges, a run on the CPU seldom earns back the loading of Numba."""
FASTER = "DGL is faster on the CPU"
_REACH, _WEIGHTED_REACH = 2**14, 2**16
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
    layout = layout_of(g)
    if HAS_CUDA and layout.is_on_host and g.is_pinned():
        return "the graph is pinned"
    if max(layout.num_nodes) > max(_HYPERSPARSE_NODES, layout.total_edges):
        return "over 2³¹ nodes and fewer edges"
    return device_obstacle(layout.device)


def may_bypass(g: Any) -> bool:
    """Whether DGL's CPU code may get a call."""
    return not reporting.strict and layout_of(g).is_on_host


def _reason_to_leave(g: Any, slower: str | None) -> str | None:
    if may_bypass(g):
        return "small input" if layout_of(g).total_edges < SMALL_GRAPH else slower
    return slower if cuda_build.competes(g) else None


def would_take(g: Any) -> bool:
    return obstacle(g) is None and _reason_to_leave(g, None) is None


def if_few(count: float, limit: int) -> str | None:
    return "small input" if count < limit else None


def expected_reach(g: Any, seeds: int, fanouts: Iterable[Any]) -> float:
    """The seeds and the edges that they lead to, if every node had the mean degree."""
    layout, reach = layout_of(g), float(seeds)
    degrees = [
        count / max(layout.num_nodes[v], 1)
        for count, (_, v) in zip(layout.num_edges, layout.types, strict=True)
    ]
    for fanout in fanouts:
        pairs = zip(arguments.fanouts(g, fanout), degrees, strict=True)
        reach *= 1 + sum(d if k < 0 else min(k, d) for k, d in pairs) / len(layout.num_nodes)
    return reach


def if_few_per_type(g: Any, sampler: Any, seed_nodes: Any, exclude_eids: Any) -> str | None:
    """Hop by hop, each edge type costs us some Python that DGL spends in C++."""
    if obstacle(g):
        return None
    if not may_bypass(g):
        return cuda_build.for_sampler(g, sampler, seed_nodes, exclude_eids)
    reach = expected_reach(g, arguments.count(seed_nodes), sampler.fanouts)
    per_type = min(reach, layout_of(g).total_edges) / len(g.etypes)
    return if_few(per_type, _REACH if sampler.prob is None else _WEIGHTED_REACH)


def has_repeats(g: Any, seed_nodes: Any, slower: str | None) -> bool:
    """DGL gives a repeated seed the wrong edges. Only a call that it could get is looked at."""
    return bool(_reason_to_leave(g, slower)) and arguments.repeat(seed_nodes)


def takes(g: Any, where: str, slower: str | None = None, must: bool = False) -> bool:
    """``slower`` says why DGL's own code would be faster for this call, on the graph's device.
    ``must`` is for a call that DGL gets wrong."""
    if reason := obstacle(g):
        reporting.fall_back(where, reason)
        return False
    if not must and (reason := _reason_to_leave(g, slower)):
        reporting.fallback_calls[where, reason] += 1
        return False
    reporting.operator_calls[where, layout_of(g).device.type] += 1
    return True
