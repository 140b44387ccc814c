"""Finds or makes the plan for an operator on a graph, and runs it."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.backends.plan import Plan, Result
from adaptive_gnn.device import availability, devices
from adaptive_gnn.ir.lowering import Lowered, align, lower, simplified, sum_features
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ops import stand_in
from adaptive_gnn.ops.raw import RawGraph
from adaptive_gnn.reporting import operator_calls
from cupy_kernels.errors import KernelError
from cupy_kernels.schedule import Schedule

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

_MAX_PLANS = 512
_deterministic = torch._C._get_deterministic_algorithms


def execute(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: tuple[float, ...],
    schedule: Schedule | None,
) -> Result:
    """Runs ``op`` outside autograd. The caller vouches that the tensors match it and the graph."""
    key = (op, schedule, _deterministic())
    plan = graph.plans.get(key)
    if plan is None:
        if type(graph) is RawGraph:
            return graph.execute(op, tensors, constants)
        if graph.num_edges == 0 or prod(op.shape) == 0:
            return _without_messages(op, graph)
        reporting.trim()
        lowered = lower(op)
        if lowered is None:
            return _through_simpler(op, graph, tensors, constants, schedule)
        try:
            plan = _plan(op, lowered, graph, schedule)
        except KernelError as error:
            if not (availability.is_past_stock() and stand_in.can_replace(op)):
                raise
            availability.give_way(op.name, error)
            return stand_in.execute(op, graph, tensors, constants)
        if plan.lasting:
            if len(graph.plans) >= _MAX_PLANS:
                graph.plans.clear()
            graph.plans[key] = plan
    operator_calls[plan.label] += 1
    return plan.run(tensors, constants)


def _plan(op: Operator, lowered: Lowered, graph: Graph, schedule: Schedule | None) -> Plan:
    if graph.device.type == devices.KERNEL_DEVICE:
        from adaptive_gnn.ops.cuda_plans import plan_cuda

        return plan_cuda(op, lowered, graph, schedule)
    from adaptive_gnn.backends.cpu.plan import CpuPlan

    return CpuPlan(op, lowered, graph)


def _without_messages(op: Operator, graph: Graph) -> Result:
    operator_calls[op.name, "empty"] += 1
    shape = (graph.rows(op.target), *op.out_shape)
    out = torch.zeros(shape, dtype=op.dtype, device=graph.device)
    return out, None if op.ties == "none" else torch.ones_like(out, dtype=graph.index_dtype)


def _through_simpler(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: tuple[float, ...],
    schedule: Schedule | None,
) -> Result:
    simpler = simplified(op)
    expanded = [
        align(tensor, len(operand.shape)).expand(-1, *operand.shape)
        for tensor, operand in zip(tensors, simpler.operands, strict=True)
    ]
    out, ties = execute(simpler, graph, expanded, constants, schedule)
    return out if op.out_shape == op.shape else sum_features(out, op), ties
