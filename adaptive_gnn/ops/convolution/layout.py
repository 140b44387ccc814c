"""How a graph is laid out for one kind of convolution, and the plans that run on that.

On a GPU a graph starts in buckets, which cost three launches. One that comes back and is large
enough for the kernels' time to matter is then sorted, and gets the selector's schedules.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import devices, scope
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.buckets import Buckets, fill_buckets
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.loops import without_loops
from adaptive_gnn.ir.lowering import Lowered, lower
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ops import cuda_plans
from adaptive_gnn.ops.convolution.description import KINDS, Kind
from adaptive_gnn.ops.cuda_plans import DirectPlan, Walk
from adaptive_gnn.planning.selector import Problem, rule
from cupy_kernels.computation import TOTAL, Expr
from cupy_kernels.schedule import Schedule

EDGES_WORTH_SORTING, CALLS_THAT_SHOW_REUSE = 2**18, 12
PRESCALED_EDGES, PRESCALED_DEGREE = 2**22, 16
"""From both on, a factor per edge costs more than another pass over the nodes."""

_deterministic = torch._C._get_deterministic_algorithms
_MAX_PLANS = 512


def _lowered(op: Operator) -> Lowered:
    lowered = lower(op)
    assert lowered is not None
    return lowered


@lru_cache(maxsize=4096)
def _schedule_for_buckets(op: Operator, edge_bits: int, degree_bits: int) -> Schedule:
    """For the middle of the sizes whose edges and fourfold mean degree have these bit lengths."""
    edges = 2**edge_bits * 3 // 4
    rows = max(edges * 16 // (3 << degree_bits), 1)
    problem = Problem(*_lowered(op), rows, rows, edges, False, False, True, False)
    return rule.choose(problem)._replace(window=0)


class Layout:
    """Does not hold its graph, so that dropping the graph frees both at once."""

    def __init__(
        self, graph: Graph, kind: Kind, real: torch.dtype, weighted: bool, is_sorted: bool
    ) -> None:
        self.plans: dict[Any, Any] = {}
        self.calls = 0
        self.kept: Layout | None = None
        """An earlier layout that a captured CUDA graph still reads."""
        self.was_captured = self.prescales = False
        self.on_gpu = graph.device.type == devices.KERNEL_DEVICE
        self.buckets: Buckets | None = None
        self.factors: Tensor | None = None
        self._kind, self._loopless = kind, False
        self._edges: Graph | None = None
        if not is_sorted:
            self.buckets = fill_buckets(graph, kind.factor, real, kind.replaces_loops, weighted)
            self.factors = self.buckets.factors
            return
        edges = self.edges(graph)
        count = edges.num_edges
        self.on_gpu &= count > 0
        self.prescales = count >= max(PRESCALED_EDGES, PRESCALED_DEGREE * graph.num_dst)
        if kind.factor:
            with building(edges.dst.values):
                degrees = edges.dst.offsets(graph.num_dst).diff().to(real)
                self.factors = publish(kind.factors(degrees))

    def edges(self, graph: Graph) -> Graph:
        """Those along which messages pass."""
        if self._kind.replaces_loops and not self._loopless:
            self._edges, self._loopless = without_loops(graph), True
        return self._edges or graph

    def make_room(self) -> None:
        """For another plan. Each width has its own."""
        if len(self.plans) >= _MAX_PLANS:
            self.plans.clear()

    def plan(
        self, graph: Graph, bare: Operator, whole: Operator, finish: Expr = TOTAL
    ) -> DirectPlan:
        """``whole`` is ``bare`` with the further operands that ``finish`` reads."""
        if self.buckets is None:
            devices.current_stream(graph.device_index)
            graph, walk = self.edges(graph), None
            schedule = cuda_plans.schedule_for_reuse(bare, _lowered(bare), graph)
        else:
            count, rows = graph.num_edges, graph.rows(bare.target)
            sizes = count.bit_length(), (4 * count // rows).bit_length()
            schedule = _schedule_for_buckets(bare, *sizes)
            walk = Walk(self.buckets.addresses[bare.target], self.buckets.arrays)
        return DirectPlan(whole, _lowered(whole), graph, schedule, True, walk, finish)


def _is_worth_sorting(graph: Graph) -> bool:
    """If it comes back. In a replayed step, kernels set the time at any size."""
    return graph.num_edges >= EDGES_WORTH_SORTING or (
        scope.active is not None and graph.dst.reused and scope.current() is not None
    )


def _is_due_for_sorting(layout: Layout, graph: Graph) -> bool:
    if graph.device_index >= 0 and torch._C._cuda_isCurrentStreamCapturing():
        layout.was_captured = True
        return False
    layout.calls += 1
    return graph.dst.reused or layout.calls > CALLS_THAT_SHOW_REUSE


def layout_of(graph: Graph, kind: str, real: torch.dtype, weighted: bool) -> Layout:
    needs, deterministic = KINDS[kind], _deterministic()
    key = (needs, real, weighted, deterministic)
    layout: Layout | None = graph.derived.get(key)
    if layout is None:
        is_sorted = (
            deterministic
            or graph.device.type != devices.KERNEL_DEVICE
            or graph.index_dtype is not torch.int32
            or graph.num_edges >= cuda_plans.EDGES_THAT_REPAY_AT_ONCE
            or (graph.dst.reused and _is_worth_sorting(graph))
        )
        layout = graph.derived[key] = Layout(graph, needs, real, weighted, is_sorted)
    elif layout.buckets and _is_worth_sorting(graph) and _is_due_for_sorting(layout, graph):
        earlier, layout = layout, Layout(graph, needs, real, weighted, True)
        layout.kept = earlier if earlier.was_captured else None
        graph.derived[key] = layout
    return layout
