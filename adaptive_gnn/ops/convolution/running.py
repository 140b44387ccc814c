"""Runs a convolution: as one launch on a GPU, and otherwise from the general operators."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Result
from adaptive_gnn.device import devices
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ops.autograd import apply_in_backward
from adaptive_gnn.ops.convolution.description import KINDS, Step, scales_columns, step_of, with_root
from adaptive_gnn.ops.convolution.layout import Layout
from adaptive_gnn.planning.dispatch import execute
from adaptive_gnn.reporting import operator_calls

Call = tuple[Graph, Layout, str, str, torch.dtype]
"""The graph, its layout, the kind, the side that gets the result, and the result's type."""


def _step(call: Call, tensors: Sequence[Tensor | None], width: int, prescaled: bool) -> Step:
    dtypes = tuple([None if tensor is None else tensor.dtype for tensor in tensors])
    return step_of(call[2], call[3], width, call[4], dtypes, prescaled)


def in_steps(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    eps: Tensor | None,
    root: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """Differentiable in every tensor, and able to take a batch of gradients."""
    graph, layout, kind, _, _ = call
    tensors = (x, weight, None, None, None, layout.factors, x)
    step = _step(call, tensors, x.shape[1], False)
    operands = step.pick(tensors)[: len(step.bare.operands)]
    out = apply_in_backward(step.bare, layout.edges(graph), operands, (), None)
    if layout.factors is not None and kind != "mean":
        factors = layout.factors.unsqueeze(1)
        out = (out.addcmul_(x, factors) if KINDS[kind].replaces_loops else out).mul_(factors)
    if eps is not None:
        out.add_((1 + eps) * x)
    for term in (root, bias):
        if term is not None:
            out.add_(term)
    return out


def run(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    eps: Tensor | None,
    root: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """Outside autograd."""
    graph, layout, kind, target, dtype = call
    if not layout.on_gpu:
        return in_steps(call, x, weight, eps, root, bias)
    gathered = x = x.contiguous()
    factors = layout.factors
    if layout.prescales and factors is not None and x.itemsize > 2 and scales_columns(kind, target):
        devices.current_stream(graph.device_index)  # another may have built the factors
        gathered = x * factors.unsqueeze(1)
    tensors = (x, weight, eps, root, bias, factors, gathered)
    key = (
        kind,
        target,
        dtype,
        x.shape[1],
        x.dtype,
        weight is None or weight.dtype,
        eps is None or eps.dtype,
        root is None or root.dtype,
        bias is None or bias.dtype,
    )
    planned = layout.plans.get(key)
    if planned is None:
        layout.make_room()
        step = _step(call, tensors, x.shape[1], gathered is not x)
        plan = layout.plan(graph, step.bare, step.whole, step.finish)
        planned = layout.plans[key] = plan, step.pick, (f"layer {kind} -> {target}", plan.label[1])
    plan, pick, label = planned
    operator_calls[label] += 1
    out: Tensor = plan.run(pick(tensors), ())[0]
    return out


def run_operator(
    op: Operator,
    graph: Graph,
    layout: Layout,
    tensors: Sequence[Tensor],
    root: Tensor | None = None,
) -> Result:
    """An aggregation whose result does not depend on the order of the edges, but for rounding.

    ``root`` has the result's shape and type, and is added to it.
    """
    if not layout.on_gpu:
        out, ties = execute(op, graph, tensors, (), None)
        return out if root is None else out.add_(root), ties
    plan = layout.plans.get(key := (op, root is None))
    if plan is None:
        layout.make_room()
        whole = (op,) if root is None else with_root(op)
        plan = layout.plans[key] = layout.plan(graph, op, *whole)
    operator_calls[plan.label] += 1
    result: Result = plan.run(tensors if root is None else (*tensors, root), ())
    return result
