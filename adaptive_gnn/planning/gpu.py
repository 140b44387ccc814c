"""Picks the schedule of an operator on a GPU, and the layout that goes with it."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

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
from adaptive_gnn.planning.contest import Contest
from adaptive_gnn.planning.selector import Problem, rule
from adaptive_gnn.planning.selector.problem import digest
from cupy_kernels.attention import Pass
from cupy_kernels.schedule import Schedule

_P = TypeVar("_P", bound=Plan)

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


class _Choice(NamedTuple):
    schedule: Schedule
    by: str
    contest: Contest | None = None

    def made(self, plan: _P) -> _P:
        plan.label, plan.contest = (*plan.label, self.by), self.contest
        return plan


def _contested(
    first: _Choice, about: tuple[Any, ...], graph: Graph, propose: Callable[[], list[Schedule]]
) -> _Choice:
    """A winner stands for graphs of just these sizes, since its lead may be small."""
    chooser = selector.for_device(graph.device_index)
    key = digest((*about, graph.num_src, graph.num_dst, graph.num_edges))
    if winner := chooser.winners.get(key):
        return _Choice(winner, "measured")
    return first._replace(contest=Contest(chooser, key, first.schedule, propose))


def _fitted(op: Operator, schedule: Schedule) -> Schedule:
    """The totals of several reductions take the registers of further vectors."""
    if not op.reduce.members:
        return schedule
    return schedule._replace(
        lanes=min(schedule.lanes * schedule.packs, 32 // schedule.split), packs=1
    )


@lru_cache(maxsize=4096)
def _for_buckets(
    chooser: Any, op: Operator, edge_bits: int, degree_bits: int, col_bits: int
) -> _Choice:
    """For the middle of the sizes whose edges, fourfold mean degree and columns have these bits."""
    edges, cols = 2**edge_bits * 3 // 4, 2**col_bits * 3 // 4
    rows = max(edges * 16 // (3 << degree_bits), 1)
    problem = Problem(*lowered(op), rows, cols, edges, False, False, True, False).as_grouped()
    return _Choice(chooser.choose(problem), "model" if problem.kind in chooser.kinds else "rule")


def _choose(op: Operator, graph: Graph, is_prepared: bool, needs_rows: bool) -> _Choice:
    if mode.is_deterministic() or graph.is_refillable:
        # Identical bits, and a capture, need one schedule from the first call on, whatever the disk
        # holds. A list of tasks would wait for the device, and changes no bit.
        chosen = _fitted(op, rule.choose(state_problem(op, graph, needs_rows, False)))
        return _Choice(chosen._replace(window=0) if graph.is_refillable else chosen, "rule")
    chooser = selector.for_device(graph.device_index)
    problem = state_problem(op, graph, is_prepared or needs_rows, "reused" in chooser.kinds)
    schedule = _fitted(op, chooser.choose(problem))
    choice = _Choice(schedule, "model" if problem.kind in chooser.kinds else "rule")
    if not op.reduce.members:  # whose times would pass for a maximum's
        for observer in observers:
            observer(op, graph, problem)
    if problem.kind == "once" or not policy.repays_contest(op, graph):
        return choice

    def propose() -> list[Schedule]:
        return [_fitted(op, each) for each in chooser.proposals(problem)]

    return _contested(choice, (*problem.likeness(), lowered(op).computation.reduce), graph, propose)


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
        count, layout = graph.num_edges, Layout(buckets.addresses[side], buckets.arrays)
        sizes = count, 4 * count // graph.rows(side), graph.rows(other_side(side))
        choice = _for_buckets(
            selector.for_device(graph.device_index), bare, *map(int.bit_length, sizes)
        )
        return choice.made(DirectPlan(op, graph, choice.schedule, layout))
    needs_rows = op.in_layer or mode.is_deterministic() or graph.dropped is not None
    needs_rows = needs_rows or not has_atomic_form(op) or policy.is_crowded(graph, side)
    choice = (
        _Choice(schedule, "given") if schedule else _choose(bare, graph, is_prepared, needs_rows)
    )
    schedule, has_columns = choice.schedule, lowered(op).computation.reads("col")
    if op.target == "e":
        return choice.made(DirectPlan(op, graph, schedule, given_order(graph, side, has_columns)))
    if schedule.form == "edge" and not needs_rows:
        return choice.made(AtomicPlan(op, graph, schedule, given_order(graph, side, has_columns)))
    _consider_clusters(graph, side)
    layout = sorted_order(graph, side, has_columns, (schedule.chunk, schedule.window))
    return choice.made(DirectPlan(op, graph, schedule._replace(form="row"), layout))


def plan_pass(
    op: Operator, walk: Pass, graph: Graph, is_prepared: bool, schedule: Schedule | None = None
) -> PassPlan:
    side = "u" if walk.kind == "source" else "v"
    sizes = (graph.rows(side), graph.rows(other_side(side)), graph.num_edges)
    threads = attention_rule.choose(op, *sizes, is_prepared)
    devices.current_stream(graph.device_index)
    if not walk.walks_edges:
        return PassPlan(op, walk, graph, side, threads._replace(split=1, chunk=0, window=0))
    _consider_clusters(graph, side)
    choice = _Choice(schedule, "given") if schedule else _Choice(threads.schedule, "rule")
    is_free = is_prepared and not (schedule or mode.is_deterministic())
    if is_free and policy.repays_contest(op, graph):
        about = (walk, *threads[:6], graph.ids(side).ascending)
        choice = _contested(choice, about, graph, partial(attention_rule.alternatives, threads))
    return choice.made(PassPlan(op, walk, graph, side, threads.under(choice.schedule)))
