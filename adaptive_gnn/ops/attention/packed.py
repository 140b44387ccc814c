"""Attention whose operands on nodes lie side by side in the result of one matrix product.

The kernels read and write columns in place, so backward needs one product each for the weights and
the input, and nothing is added up afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device.launcher import summable
from adaptive_gnn.ir.attention import traits_of
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ops.attention.passes import (
    NOTHING,
    Call,
    Saved,
    launch_backward,
    launch_forward,
    room_to_save,
)
from adaptive_gnn.ops.attention.running import (
    Operands,
    general_backward,
    passes_nothing_on,
    recall,
    remember,
)
from adaptive_gnn.ops.autograd import direct_apply, needs_general_route, no_gradients
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.planning import attention_rule


def _parts(op: Operator, matrix: Tensor) -> range:
    """The address of each."""
    first, step = matrix.data_ptr(), prod(op.shape) * matrix.itemsize
    return range(first, first + op.packing[1] * step, step)


def _forward(
    call: Call, tensors: Sequence[Tensor], addend: Tensor | None, saved: Saved = NOTHING
) -> Tensor:
    matrix = summable(tensors[0])
    return launch_forward(call, tensors[1:], addend, saved, _parts(call.op, matrix))


class AttendPacked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, addend: Tensor | None, *tensors: Tensor) -> Tensor:
        saved = room_to_save(call, ())
        remember(ctx, call, addend, saved, *tensors)
        return _forward(call, tensors, addend, saved)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if passes_nothing_on(ctx, *grads):
            return no_gradients(ctx)
        call, saved, (matrix, *others), grad, of_addend = recall(ctx, *grads)
        op, (count, parts) = call.op, call.op.packing
        wanted = (True,) * count + ctx.needs_input_grad[3:]
        if needs_general_route(grad):
            columns = matrix.view(-1, parts, *op.shape).unbind(1)
            results = general_backward(call, [*columns[:count], *others], grad, wanted)
            added = [grad.reshape(columns[0].shape)] * (parts - count)
            joined = torch.cat([*results[:count], *added], 1)
            return None, of_addend, joined.reshape(matrix.shape), *results[count:]
        matrix = summable(matrix)
        joined = torch.empty_like(matrix)
        places = (_parts(op, matrix), _parts(op, joined))
        return None, of_addend, joined, *launch_backward(call, others, saved, grad, wanted, *places)


_apply = direct_apply(AttendPacked)


def side_by_side(
    x: Tensor, shape: tuple[int, int], affines: Sequence[tuple[Tensor, Tensor | None]]
) -> Tensor | None:
    """The results of these weights and biases, if they are alike and :func:`packed` takes them."""
    weights, biases = [w for w, _ in affines], [b for _, b in affines if b is not None]
    is_alike = (
        len(biases) in (0, len(weights))
        and {weight.shape[0] for weight in weights} == {shape[0] * shape[1]}
        and len({tensor.dtype for tensor in weights + biases}) == 1
    )
    if not (is_alike and attention_rule.has_kernels(*shape)):
        return None
    return linear(x, torch.cat(weights), torch.cat(biases) if biases else None)


def packed(
    matrix: Tensor, shape: tuple[int, int], count: int, others: Sequence[Tensor]
) -> Operands:
    """The first ``count`` operands are parts of ``matrix``, of these heads and this depth.

    One more part is an addend. The result must then have its type, and no other addend.
    """
    traits = ((shape, matrix.dtype),) * count + traits_of(others)
    parts = matrix.shape[1] // (shape[0] * shape[1])
    return Operands([matrix, *others], traits, _apply, _forward, (count, parts))
