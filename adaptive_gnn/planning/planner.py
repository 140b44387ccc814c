"""Finds or makes the plan for an operator on a graph, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.backends.cuda.attention import PassPlan
from adaptive_gnn.backends.plain import PlainPlan, can_replace_kernel
from adaptive_gnn.backends.plan import Constants, Fed, Finished, Plan, Result
from adaptive_gnn.device import availability, devices, mode
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.buckets import Buckets
from adaptive_gnn.graph.layouts import buckets_of
from adaptive_gnn.graph.loops import without_loops
from adaptive_gnn.ir import passes
from adaptive_gnn.ir.lowering import align, lower, simplified, sum_features
from adaptive_gnn.ir.operator import PRODUCT, Operator, accumulator
from adaptive_gnn.ir.reducers import Factor
from adaptive_gnn.ir.rewrites import Folded, fold
from adaptive_gnn.planning import gpu, policy
from adaptive_gnn.planning.contest import Contest
from adaptive_gnn.reporting import operator_calls
from cupy_kernels import runtime
from cupy_kernels.computation import TOTAL
from cupy_kernels.errors import KernelError
from cupy_kernels.schedule import Schedule

_P = TypeVar("_P", bound=Plan)

_MAX_PLANS = 512
_is_deterministic = mode.is_deterministic


def execute(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    schedule: Schedule | None = None,
) -> Result:
    """Runs ``op`` outside autograd. The caller vouches that the tensors match it and the graph."""
    key = (op, schedule, _is_deterministic(), op.in_layer and not mode.replayed_step())
    plan = graph.plans.get(key)
    if plan is None or (plan.is_provisional and _is_outgrown(plan, op, graph)):
        reporting.trim()
        if not graph.dst.has_kernels:
            return execute_plain(op, graph, tensors, constants)
        if graph.num_edges == 0 or prod(op.shape) == 0:
            operator_calls[op.name, "empty"] += 1
            return execute_plain(op, graph, tensors, constants)
        if lower(op) is None:
            return _through_simpler(op, graph, tensors, constants, schedule)
        try:
            plan = _keep(graph, key, _plan(op, graph, schedule, plan is None))
        except KernelError as error:
            if not (availability.is_past_stock() and can_replace_kernel(op)):
                raise
            availability.give_way(op.name, error)
            return execute_plain(op, graph, tensors, constants)
    elif (contest := plan.contest) is not None and contest.is_due(graph.usage):
        plan = _in_contest(contest, plan, graph, key, partial(_plan, op, graph, is_first_use=False))
    operator_calls[plan.label] += 1
    result = plan.run(tensors, constants)
    if graph.dropped is not None and op.target == "e":
        result[0].masked_fill_(align(graph.dropped, len(op.out_shape)), 0)
    return result


def execute_plain(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants
) -> Result:
    """As :func:`execute`, in plain PyTorch, whose autograd and batching see all of it."""
    edges = without_loops(graph) if op.reduce.replaces_loops else graph
    folded = fold(op, False)
    plan = _finished(folded.operator, lambda bare: PlainPlan(bare, edges))
    return _fed(op, folded, plan, edges, None).run(tensors, constants)


def plan_pass(
    op: Operator, kind: str, wanted: tuple[bool, ...], tangents: bool, graph: Graph
) -> PassPlan:
    """For one of attention's kernels; see :func:`adaptive_gnn.ir.passes.lower`."""
    key = (op, kind, wanted, tangents, _is_deterministic())
    plan: PassPlan | None = graph.plans.get(key)
    if plan is None or (plan.is_provisional and _is_outgrown(plan, op, graph)):
        is_prepared = _is_prepared(op, graph, plan is None)
        plan = gpu.plan_pass(op, passes.lower(*key[:-1]), graph, is_prepared)
        plan.is_provisional = not (is_prepared or graph.is_refillable)
        _keep(graph, key, plan)
    elif (contest := plan.contest) is not None and contest.is_due(graph.usage):
        make = partial(gpu.plan_pass, op, passes.lower(*key[:-1]), graph, True)
        plan = _in_contest(contest, plan, graph, key, make)
    return plan


def _in_contest(
    contest: Contest, plan: _P, graph: Graph, key: Hashable, make: Callable[[Schedule], _P]
) -> _P:
    """The plan for this call. That of a trial is not kept, so no capture or thread can meet it."""
    if mode.replayed_step() or mode.is_capturing(graph.device_index):
        return plan
    if (entry := contest.entry(plan)) is None:
        return plan
    had_failed = graph.device_index in runtime.failures
    try:
        made = make(entry.schedule)
    except (KernelError, torch.cuda.OutOfMemoryError):  # the first choice has all that it needs
        if not had_failed:
            runtime.failures.pop(graph.device_index, None)
        plan.contest = plan.launching.contest = None
        return plan
    made.launching.timing = entry.timing
    made.label = (plan.label[0], "being timed" if entry.timing else made.label[1], "measured")
    contest.tried.append(made)
    if entry.timing is None:
        plan.contest = plan.launching.contest = None
        graph.derived["captured", plan] = None  # as it may have been
        _keep(graph, key, made)
    return made


def _is_prepared(op: Operator, graph: Graph, is_first_use: bool) -> bool:
    if is_first_use and not mode.is_in_backward():
        policy.note_use(graph.usage, op)
    return policy.repays_preparing(op, graph)


def _is_outgrown(plan: Plan, op: Operator, graph: Graph) -> bool:
    """Nothing can be prepared during a capture, whose replays then go on reading the old arrays."""
    if mode.is_capturing(graph.device_index):
        graph.derived["captured", plan] = None
        return False
    if not _is_prepared(op, graph, True):
        plan.is_provisional = not graph.usage.is_familiar
        return False
    if graph.num_edges >= policy.SORTED_LAYER_EDGES:  # a smaller graph's layers keep them for good
        graph.buckets.clear()  # other plans hold on to them, since a capture may come next
    return True


def _keep(graph: Graph, key: Hashable, plan: Plan) -> Plan:
    if len(graph.plans) >= _MAX_PLANS:
        graph.plans.clear()
    graph.plans[key] = plan
    if plan.is_provisional and mode.is_capturing(graph.device_index):
        graph.derived["captured", plan] = None
    return plan


def _plan(op: Operator, graph: Graph, schedule: Schedule | None, is_first_use: bool) -> Plan:
    """Picks the layout, rewrites the operator for it, and has a back end plan that."""
    if op.target == "w":
        plan = _plan(op.turned, graph.turned(), schedule, is_first_use)
        plan.label = (op.name, *plan.label[1:])
        return plan
    on_gpu, buckets, edges = graph.device.type == devices.KERNEL_DEVICE, None, graph
    is_prepared = not on_gpu or schedule is not None or _is_prepared(op, graph, is_first_use)
    devices.current_stream(graph.device_index)
    if op.in_layer and not is_prepared and graph.third is None and policy.may_use_buckets(graph):
        power = op.reduce.factors[0].power if op.reduce.factors else 0
        lists_edges = "e" in [operand.side for operand in op.operands]
        real = accumulator(op.dtype)
        buckets = buckets_of(graph, power, real, op.reduce.replaces_loops, lists_edges)
    elif op.reduce.replaces_loops:
        edges = without_loops(graph)
    folded = fold(op, buckets is None and policy.scales_nodes(op, edges))
    if not edges.num_edges:
        plan = _finished(folded.operator, lambda bare: PlainPlan(bare, edges))
    elif on_gpu:
        plan = gpu.plan(folded.operator, edges, schedule, is_prepared, buckets)
        if op.in_layer and op.reduce.is_linear and op.ties == "none":
            plan.label = (_name_in_layer(op), *plan.label[1:])
    else:
        from adaptive_gnn.backends.cpu.plan import CpuPlan

        plan = _finished(folded.operator, lambda bare: CpuPlan(bare, edges))
    plan = _fed(op, folded, plan, edges, buckets)
    plan.is_provisional = not (is_prepared or graph.is_refillable)
    return plan


def _name_in_layer(op: Operator) -> str:
    is_plain = op.expr[0] == "load" or op.expr == PRODUCT
    return f"layer {op.reduce.name} -> {op.target}" if is_plain else op.name


def _finished(op: Operator, make: Callable[[Operator], Plan]) -> Plan:
    if op.finish == TOTAL:
        return make(op)
    bare, reads = op.bare
    return Finished(op, make(bare), reads)


def _fed(op: Operator, folded: Folded, plan: Plan, edges: Graph, buckets: Buckets | None) -> Plan:
    if folded.operator is op:
        return plan

    def array(factor: Factor, real: torch.dtype) -> Any:
        if buckets is not None and factor.degree == "v":
            return buckets.factors
        size = edges.rows(factor.degree)
        return edges.ids(factor.degree).powers(size, factor.power, real, op.reduce.replaces_loops)

    real, scale = accumulator(op.dtype), folded.scale
    reads = [array(read, real) if type(read) is Factor else read for read in folded.reads]
    return Fed(plan, reads, scale and array(scale, op.operands[0].dtype))


def _through_simpler(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    schedule: Schedule | None,
) -> Result:
    simpler = simplified(op)
    expanded = [
        align(tensor, len(operand.shape)).expand(-1, *operand.shape)
        for tensor, operand in zip(tensors, simpler.operands, strict=True)
    ]
    out, ties = execute(simpler, graph, expanded, constants, schedule)
    return out if op.out_shape == op.shape else sum_features(out, op), ties
