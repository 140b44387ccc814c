"""The sum of each destination's messages, weighted by a softmax that is never stored."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.ir.attention import softmax_of
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, Operator, accumulator
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops import autograd, softmax
from adaptive_gnn.planning.planner import execute
from cupy_kernels.computation import Expr

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


class Stages(NamedTuple):
    peak: Operator
    total: Operator
    result: Operator
    gradients: autograd.Gradients
    """Their extra operands are those three results, and the gradient of the last."""


@lru_cache(maxsize=1024)
def stages(op: Operator) -> Stages:
    operands, shape, real, values = op.operands, op.shape, accumulator(op.dtype), op.expr
    scores = op.but(expr=softmax_of(op).score, softmax=None, target="e", reduce=NONE)
    peak, total, result, grad = (load(len(operands) + i) for i in range(4))
    per_row, shared = Operand("v", shape, real), softmax.stages(scores)
    weight = ("div", ("exp", ("sub", scores.expr, peak)), total)

    def weighted(expr: Expr, extras: int) -> Operator:
        inputs = operands + (per_row,) * extras
        return op.but(expr=("mul", expr, weight), operands=inputs, softmax=None, dtype=real)

    # With the total and the result held fixed, this has the gradient of the whole quotient.
    centred = weighted(("sub", values, result), 3)
    gradients = tuple(centred.pull_back(slot, grad, (per_row,)) for slot in range(len(operands)))
    return Stages(shared.peak, shared.total, weighted(values, 2), gradients)


def _forward(
    steps: Stages, graph: Graph, constants: Constants, tensors: Sequence[Tensor]
) -> list[Tensor]:
    results: list[Tensor] = []
    for op in (steps.peak, steps.total, steps.result):
        results.append(execute(op, graph, (*tensors, *results), constants, None)[0])
    return results


class SoftmaxSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        op, graph, constants = ctx.call = call
        results = _forward(stages(op), graph, constants, tensors)
        ctx.save_for_backward(*tensors, *results)
        ctx.set_materialize_grads(False)
        return results[-1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return autograd.no_gradients(ctx)
        op, graph, constants = ctx.call
        steps = stages(op)
        *tensors, peak, total, result = ctx.saved_tensors
        if autograd.wants_gradient(tensors):  # a second derivative passes through the total
            total = autograd.apply(steps.total, graph, (*tensors, peak), constants)
        available, wanted = (*tensors, peak, total, result, grads[0]), ctx.needs_input_grad[1:]
        return None, *autograd.run_gradients(
            op, steps.gradients, wanted, graph, available, constants, None
        )


_apply = autograd.direct_apply(SoftmaxSum)


def softmax_sum(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants
) -> Tensor:
    """For an operator whose softmax has a score for every feature, and no further option."""
    if autograd.wants_gradient(tensors):
        out: Tensor = _apply((op, graph, constants), *tensors)
        return out.to(op.dtype, copy=True)  # backward reads it, and the caller may edit it
    return _forward(stages(op), graph, constants, tensors)[-1].to(op.dtype)
