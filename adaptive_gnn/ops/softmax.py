"""Softmax over each destination's edges, of scores that need never be stored."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import PRODUCT, Operand, Operator, accumulator, describe
from adaptive_gnn.ir.reducers import MAX, NONE, SUM
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning.planner import execute

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


class Stages(NamedTuple):
    peak: Operator
    total: Operator
    normalise: Operator
    expected_grad: Operator
    gradients: autograd.Gradients


@lru_cache(maxsize=1024)
def stages(scores: Operator) -> Stages:
    """The operators behind the softmax of a per-edge operator, which has that one's dtype."""
    operands, shape, real = scores.operands, scores.shape, accumulator(scores.dtype)
    first, second, third = (load(len(operands) + i) for i in range(3))
    per_row, per_edge = Operand("v", shape, real), Operand("e", shape, scores.dtype)
    weight = ("exp", ("sub", scores.expr, first))
    normalised = ("div", weight, second)
    seed = ("mul", first, ("sub", second, third))
    return Stages(
        describe(scores.expr, operands, shape, "v", MAX, shape, real),
        describe(weight, (*operands, per_row), shape, "v", SUM, shape, real),
        describe(normalised, (*operands, per_row, per_row), shape, "e", NONE, shape, scores.dtype),
        describe(PRODUCT, (per_edge, per_edge), shape, "v", SUM, shape, real),
        tuple(
            scores.pull_back(slot, seed, (per_edge, per_edge, per_row))
            for slot in range(len(operands))
        ),
    )


def _forward(
    scores: Operator,
    graph: Graph,
    constants: Constants,
    masked_rows_are_zero: bool,
    tensors: Sequence[Tensor],
) -> Tensor:
    steps = stages(scores)
    peak = execute(steps.peak, graph, tensors, constants)[0]
    if masked_rows_are_zero:
        peak.nan_to_num_(nan=torch.nan, posinf=0, neginf=0)
    total = execute(steps.total, graph, (*tensors, peak), constants)[0]
    if masked_rows_are_zero:
        total.add_(1e-16)
    return execute(steps.normalise, graph, (*tensors, peak, total), constants)[0]


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        scores, graph, constants, masked_rows_are_zero = ctx.call = call
        out = _forward(scores, graph, constants, masked_rows_are_zero, tensors)
        ctx.save_for_backward(*autograd.operands_to_save(stages(scores).gradients, tensors), out)
        ctx.set_materialize_grads(False)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return autograd.no_gradients(ctx)
        scores, graph, constants, _ = ctx.call
        steps = stages(scores)
        saved, grad = ctx.saved_tensors, grads[0].contiguous()
        mean = autograd.apply_in_backward(steps.expected_grad, graph, (saved[-1], grad), ())
        wanted = ctx.needs_input_grad[1:]
        return None, *autograd.run_gradients(
            scores, steps.gradients, wanted, graph, (*saved, grad, mean), constants, None
        )


_apply = autograd.direct_apply(Softmax)


def softmax(
    scores: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    masked_rows_are_zero: bool = False,
) -> Tensor:
    """A row whose scores are all ``-inf`` gives NaN, unless ``masked_rows_are_zero``."""
    call = (scores, graph, constants, masked_rows_are_zero)
    if autograd.wants_gradient(tensors):
        out: Tensor = _apply(call, *tensors)
        return out
    return _forward(*call, tensors)
