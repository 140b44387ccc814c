"""Decides whether a sampling call takes our kernels, and counts it either way.

Each ``for_`` function says why DGL's own code, on the graph's device, would be faster for a call
that it gets right. The sizes are the sampling policy's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from dgl import DGLGraph
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Bypassed, Declined, count
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.sampling import arguments
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.layout import allows, layout_of

SMALL, CPU_FASTER = "small input", "DGL is faster on the CPU"
CUDA_FASTER = "DGL's CUDA build is faster"
FLOATS = torch.float32, torch.float64
"""The types in which DGL's kernels read weights."""

is_checked: ContextVar[bool] = ContextVar("is_checked", default=False)
"""True inside a whole sampler that was left to DGL: its hops get ids that DGL has made."""


def checked(function: Callable[..., Any], *arguments: Any) -> Any:
    token = is_checked.set(True)
    try:
        return function(*arguments)
    finally:
        is_checked.reset(token)


def obstacle(g: Any) -> str | None:
    """Why our kernels cannot sample this graph, if so."""
    if not isinstance(g, DGLGraph):
        return f"the graph is a {type(g).__name__}"
    if g.is_block:
        return "the graph is a block"
    layout = layout_of(g)
    if HAS_CUDA and layout.is_on_host and g.is_pinned():
        return "the graph is pinned"
    if policy.is_hypersparse(max(layout.num_nodes), layout.total_edges):
        return "over 2³¹ nodes and fewer edges"
    return device_obstacle(layout.device)


def may_bypass(g: Any) -> bool:
    """Whether DGL has kernels on the graph's device, and they may get a call."""
    return not reporting.strict and (HAS_CUDA or layout_of(g).is_on_host)


def _reason_to_leave(g: Any, slower: str | None) -> str | None:
    layout = layout_of(g)
    is_small = layout.is_on_host and policy.is_small_graph(layout.total_edges)
    return (SMALL if is_small else slower) if may_bypass(g) else None


def would_take(g: Any) -> bool:
    return obstacle(g) is None and _reason_to_leave(g, None) is None


def refusal_of(g: Any, where: str, slower: str | None, must: bool = False) -> Declined | None:
    """None for a call that is ours, and counted so. ``must`` is for one that DGL gets wrong."""
    if reason := obstacle(g):
        return Declined(reason, where)
    if not must and (reason := _reason_to_leave(g, slower)):
        return Bypassed(reason, where)
    reporting.operator_calls[where, layout_of(g).device.type] += 1
    return None


def takes(g: Any, where: str, slower: str | None, must: bool = False) -> bool:
    """Counts the refusal for a seam that cannot raise it, since DGL's code needs a guard."""
    if refusal := refusal_of(g, where, slower, must):
        count(refusal, where)
    return refusal is None


def takes_mini_batch(g: Any, where: str, seeds: Any, request: Request, wins: bool = False) -> bool:
    """`takes`, for several hops. ``wins`` is for a call on which we are faster at any size."""
    slower = None if wins or not may_bypass(g) else _for_mini_batch(g, seeds, request)
    # DGL gives a repeated seed the wrong edges. Only a call that it could get is looked at.
    return takes(g, where, slower, bool(_reason_to_leave(g, slower)) and arguments.repeat(seeds))


def expected_reach(g: Any, seeds: int, fanouts: Iterable[Sequence[int]]) -> float:
    layout = layout_of(g)
    sizes = zip(layout.num_edges, layout.types, strict=True)
    degrees = [edges / max(layout.num_nodes[v], 1) for edges, (_, v) in sizes]
    return policy.expected_reach(seeds, fanouts, degrees, len(layout.num_nodes))


def _cuda_reads(g: Any, direction: str, excludes: bool = False) -> bool:
    """The CUDA build needs the lists in its own format, and leaves exclusions to slow Python."""
    return may_bypass(g) and allows(g, direction) and not excludes


def _cuda_weighs(g: Any, weights: list[Tensor | None]) -> bool:
    if any(values is not None and values.dtype not in FLOATS for values in weights):
        return False
    extremes = arguments.check_values_once(g, weights)
    return all(policy.dgl_cuda_resolves(largest) for _, largest in extremes)


def for_hop(g: Any, seeds: int, request: Request) -> str | None:
    if layout_of(g).is_on_host:
        return SMALL if policy.is_small_hop(seeds, on_host=True) else None
    is_small = seeds and policy.is_small_hop(seeds, on_host=False)
    fits = is_small and policy.dgl_cuda_affords(max(map(max, request.fanouts)))
    reads = fits and _cuda_reads(g, request.direction, request.excludes)
    return CUDA_FASTER if reads and _cuda_weighs(g, request.weights) else None


def _for_mini_batch(g: Any, nodes: Any, request: Request) -> str | None:
    layout, seeds = layout_of(g), arguments.count(nodes)
    if not layout.is_on_host:  # where DGL induces subgraphs from the out-edges
        return for_hop(g, seeds, request) if request.fanouts and allows(g, "out") else None
    sizes = expected_reach(g, seeds, request.fanouts), layout.total_edges, len(layout.types)
    is_weighted = any(values is not None for values in request.weights)
    return SMALL if policy.is_small_mini_batch(*sizes, is_weighted) else None


def for_labor(g: Any, seeds: int, request: Request) -> str | None:
    if layout_of(g).is_on_host:
        return CPU_FASTER
    return CUDA_FASTER if seeds and _cuda_reads(g, request.direction, request.excludes) else None


def for_block(g: Any) -> str | None:
    layout = layout_of(g)
    if layout.is_on_host:
        return SMALL if policy.is_small_block(layout.total_edges) else None
    return CUDA_FASTER if layout.total_edges else None


def for_saint(g: Any, by_node: bool, by_edge: bool) -> str | None:
    """On a GPU, DGL's modes other than ``node`` mix host and device memory."""
    if g.device.type == "cpu":
        return SMALL if policy.is_small_saint_graph(g.num_edges(), by_edge) else None
    fits = by_node and g.is_homogeneous and policy.dgl_cuda_draws_from(g.num_nodes())
    return CUDA_FASTER if fits and _cuda_reads(g, "out") else None


def for_walk(g: Any, steps: int, prob: Any, stops: float | Tensor = 0.0) -> str | None:
    """On a GPU, DGL reads weights by an edge's place in its list, and not by its id."""
    layout = layout_of(g)
    weights = 0 if prob is None else layout.total_edges
    if not policy.is_small_walk(steps, layout.is_on_host, weights):
        return None
    if layout.is_on_host:
        return SMALL
    if isinstance(stops, Tensor):
        can_stop = stops.dtype in FLOATS and stops.device == layout.device
    else:
        can_stop = stops < 1
    return CUDA_FASTER if steps and prob is None and can_stop and _cuda_reads(g, "out") else None
