"""The sum of each destination's messages, weighted by a softmax that is never stored."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, Operator, accumulator, describe
from adaptive_gnn.ops import autograd, softmax
from adaptive_gnn.planning.dispatch import execute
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
def stages(scores: Operator, values: Expr) -> Stages:
    operands, shape, real = scores.operands, scores.shape, accumulator(scores.dtype)
    peak, total, result, grad = (load(len(operands) + i) for i in range(4))
    per_row, shared = Operand("v", shape, real), softmax.stages(scores)
    weight = ("div", ("exp", ("sub", scores.expr, peak)), total)

    def weighted(expr: Expr, extras: int) -> Operator:
        inputs = operands + (per_row,) * extras
        return describe(("mul", expr, weight), inputs, shape, "v", "sum", shape, real)

    # With the total and the result held fixed, this has the gradient of the whole quotient.
    centred = weighted(("sub", values, result), 3)
    gradients = tuple(centred.pull_back(slot, grad, (per_row,)) for slot in range(len(operands)))
    return Stages(shared.peak, shared.total, weighted(values, 2), gradients)


def _forward(
    steps: Stages, graph: Graph, constants: autograd.Constants, tensors: Sequence[Tensor]
) -> list[Tensor]:
    results: list[Tensor] = []
    for op in (steps.peak, steps.total, steps.result):
        results.append(execute(op, graph, (*tensors, *results), constants, None)[0])
    return results


class SoftmaxSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        scores, values, graph, constants = ctx.call = call
        results = _forward(stages(scores, values), graph, constants, tensors)
        ctx.save_for_backward(*tensors, *results)
        ctx.set_materialize_grads(False)
        return results[-1]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return autograd.no_gradients(ctx)
        scores, values, graph, constants = ctx.call
        steps = stages(scores, values)
        *tensors, peak, total, result = ctx.saved_tensors
        if autograd.wants_gradient(tensors):  # a second derivative passes through the total
            total = autograd.apply(steps.total, graph, (*tensors, peak), constants)
        available, wanted = (*tensors, peak, total, result, grads[0]), ctx.needs_input_grad[1:]
        return None, *autograd.run_gradients(
            scores, steps.gradients, wanted, graph, available, constants, None
        )


_apply = autograd.direct_apply(SoftmaxSum)


def softmax_sum(
    scores: Operator,
    values: Expr,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: autograd.Constants,
) -> Tensor:
    """``values`` reads the operands and constants of the per-edge operator ``scores``."""
    if autograd.wants_gradient(tensors):
        out: Tensor = _apply((scores, values, graph, constants), *tensors)
        return out.to(scores.dtype, copy=True)  # backward reads it, and the caller may edit it
    return _forward(stages(scores, values), graph, constants, tensors)[-1].to(scores.dtype)
