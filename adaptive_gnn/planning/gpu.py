"""Picks the schedule of an operator on a GPU, and the layout that goes with it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from adaptive_gnn.backends.cuda.attention import PassPlan
from adaptive_gnn.backends.cuda.operators import AtomicPlan, DirectPlan, has_atomic_form, row_side
from adaptive_gnn.backends.plan import Plan
from adaptive_gnn.device import devices, mode
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.buckets import Buckets
from adaptive_gnn.graph.graph import other_side
from adaptive_gnn.graph.layouts import Layout, given_order, sorted_order
from adaptive_gnn.ir.lowering import Lowered, lowered
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.planning import attention_rule, policy, selector
from adaptive_gnn.planning.selector import Problem, rule
from cupy_kernels.attention import Pass
from cupy_kernels.schedule import Schedule

observers: list[Callable[[Operator, Graph, Problem], None]] = []
"""Told of every problem that is put to the selector, and that it can learn from."""


def _consider_clusters(graph: Graph, side: str) -> None:
    if policy.repays_clustering(graph):
        graph.cluster(side)


def _as_selected(grid: Lowered) -> Lowered:
    """Threads take a sum over the heads as one head's map, and one over the grid as a long dot.

    They take several reductions as they would a maximum, the heaviest that a model knows.
    """
    computation, heads, depth = grid
    if len(computation.reductions) > 1:
        return Lowered(computation._replace(reduce="max"), heads, depth)
    if computation.reduce == "heads":
        return Lowered(computation._replace(reduce="none"), 1, depth)
    if computation.reduce == "grid":
        return Lowered(computation._replace(reduce="dot"), 1, heads * depth)
    return grid


def state_problem(op: Operator, graph: Graph, reused: bool, with_profile: bool) -> Problem:
    side, per_edge = row_side(op), op.target == "e"
    rows, cols = graph.ids(side), graph.dst if side == "u" else graph.src
    profile = None
    if with_profile and reused and not per_edge:
        _consider_clusters(graph, side)
        profile = graph.profile(side)
    return Problem(
        *_as_selected(lowered(op)),
        graph.rows(side),
        graph.rows(other_side(side)),
        graph.num_edges,
        rows.ascending,
        cols is not None and cols.ascending,
        rows.ascending if per_edge else reused or rows.is_sorted,
        reused or per_edge,
        profile,
    )


@lru_cache(maxsize=4096)
def _schedule_for_buckets(op: Operator, edge_bits: int, degree_bits: int) -> Schedule:
    """For the middle of the sizes whose edges and fourfold mean degree have these bit lengths."""
    edges = 2**edge_bits * 3 // 4
    rows = max(edges * 16 // (3 << degree_bits), 1)
    problem = Problem(*lowered(op), rows, rows, edges, False, False, True, False)
    return rule.choose(problem)._replace(window=0)


def _choose(op: Operator, graph: Graph, is_prepared: bool, needs_rows: bool) -> Schedule:
    if mode.is_deterministic() or graph.is_refillable:
        # Identical bits, and a capture, need one schedule from the first call on, whatever the disk
        # holds. A list of tasks would wait for the device, and changes no bit.
        chosen = rule.choose(state_problem(op, graph, needs_rows, False))
        return chosen._replace(window=0) if graph.is_refillable else chosen
    chooser = selector.for_device(graph.device_index)
    problem = state_problem(op, graph, is_prepared or needs_rows, "reused" in chooser.kinds)
    schedule = chooser.choose(problem)
    if not op.reduce.members:  # whose times would pass for a maximum's
        for observer in observers:
            observer(op, graph, problem)
    return schedule


def plan(
    op: Operator,
    graph: Graph,
    schedule: Schedule | None,
    is_prepared: bool = True,
    buckets: Buckets | None = None,
) -> Plan:
    """``is_prepared`` says that the graph repays sorting it and listing its tasks."""
    side, bare = row_side(op), op.bare.operator if op.in_layer else op
    if buckets is not None:
        count = graph.num_edges
        sizes = count.bit_length(), (4 * count // graph.rows(side)).bit_length()
        layout = Layout(buckets.addresses[side], buckets.arrays)
        return DirectPlan(op, graph, _schedule_for_buckets(bare, *sizes), layout)
    needs_rows = op.in_layer or mode.is_deterministic() or graph.dropped is not None
    needs_rows = needs_rows or not has_atomic_form(op) or policy.is_crowded(graph, side)
    if schedule is None:
        schedule = _choose(bare, graph, is_prepared, needs_rows)
        if op.reduce.members:  # their totals take the registers of further vectors
            lanes = min(schedule.lanes * schedule.packs, 32 // schedule.split)
            schedule = schedule._replace(lanes=lanes, packs=1)
    has_columns = lowered(op).computation.reads("col")
    if op.target == "e":
        return DirectPlan(op, graph, schedule, given_order(graph, side, has_columns))
    if schedule.form == "edge" and not needs_rows:
        return AtomicPlan(op, graph, schedule, given_order(graph, side, has_columns))
    _consider_clusters(graph, side)
    layout = sorted_order(graph, side, has_columns, (schedule.chunk, schedule.window))
    return DirectPlan(op, graph, schedule._replace(form="row"), layout)


def plan_pass(op: Operator, walk: Pass, graph: Graph, is_prepared: bool) -> PassPlan:
    side = "u" if walk.kind == "source" else "v"
    sizes = (graph.rows(side), graph.rows(other_side(side)), graph.num_edges)
    threads = attention_rule.choose(op, *sizes, is_prepared)
    devices.current_stream(graph.device_index)
    if walk.walks_edges:
        _consider_clusters(graph, side)
    else:
        threads = threads._replace(split=1, chunk=0, window=0)
    return PassPlan(op, walk, graph, side, threads)
