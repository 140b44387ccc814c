"""Runs attention, inside autograd or outside. The caller vouches that the tensors match."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.ir.attention import Traits, traits_of
from adaptive_gnn.ir.operator import PLAIN_TYPES, Operator
from adaptive_gnn.ops.attention import unfused
from adaptive_gnn.ops.attention.passes import (
    Call,
    Saved,
    is_fused,
    launch_backward,
    launch_forward,
    readable_mask,
    room_to_save,
)
from adaptive_gnn.ops.autograd import (
    direct_apply,
    needs_general_route,
    no_gradients,
    wants_gradient,
    zeros_for_none,
)
from adaptive_gnn.ops.columns import column_sums

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


def forward(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result, and ``[num_dst, heads, 2]`` of ``op.real`` for :func:`backward`."""
    keep = readable_mask(op, keep)
    statistics = torch.empty((graph.num_dst, op.shape[0], 2), dtype=op.real, device=graph.device)
    if not is_fused(op, graph):
        with torch.no_grad():
            out = unfused.forward(op, graph, tensors, constants, keep)
            if graph.dst.has_kernels:
                return out, statistics.zero_()
            # The kernels may run a backward pass that is not captured.
            return out, unfused.statistics(op, graph, tensors, constants)
    call = Call(op, graph, constants, keep, False)
    return launch_forward(call, tensors, None, Saved(None, statistics, None)), statistics


def backward(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    keep: Tensor | None,
    out: Tensor,
    statistics: Tensor,
    grad: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradient of each wanted operand, with its shape and type; None for the others.

    The scores' gradients are differences from ``dot(grad, out)``, so they are only as exact as
    ``out``, which had better not be rounded to 16 bits.
    """
    keep, wanted = readable_mask(op, keep), tuple(wanted)
    if not (is_fused(op, graph) and torch._C._has_storage(grad)):
        with torch.no_grad():
            return unfused.backward(op, graph, tensors, constants, keep, grad, wanted)
    saved = Saved(out if out.dtype is op.real else out.to(op.real), statistics, None)
    return launch_backward(Call(op, graph, constants, keep, False), tensors, saved, grad, wanted)


def remember(ctx: Any, call: Call, addend: Tensor | None, saved: Saved, *tensors: Tensor) -> None:
    """For a function whose first arguments are ``call`` and ``addend``."""
    ctx.call = (*call[:3], addend is not None and addend.dim() == 1)
    ctx.save_for_backward(call.keep, *saved, *tensors)
    ctx.set_materialize_grads(False)


def passes_nothing_on(ctx: Any, grad: Tensor | None) -> bool:
    return grad is None and not hasattr(ctx, "takes_none_as_zeros")


def recall(
    ctx: Any, grad: Tensor | None
) -> tuple[Call, Saved, list[Tensor], Tensor, Tensor | None]:
    """What :func:`remember` was given, and the gradients of the attention and of the addend."""
    op, graph, constants, is_bias = ctx.call
    keep, out, statistics, tangents, *tensors = ctx.saved_tensors
    of_addend = None
    if grad is None:
        grad = torch.zeros_like(out, dtype=op.dtype)
    elif ctx.needs_input_grad[1]:
        of_addend = column_sums(grad.reshape(graph.num_dst, -1)) if is_bias else grad
    call = Call(op, graph, constants, keep, False)
    return call, Saved(out, statistics, tangents), tensors, grad, of_addend


def general_backward(
    call: Call, tensors: Sequence[Tensor], grad: Tensor, wanted: tuple[bool, ...]
) -> list[Any]:
    op, graph, constants, keep, _ = call
    grad = grad.reshape(graph.num_dst, *op.shape)
    return unfused.backward(op, graph, tensors, constants, keep, grad, wanted)


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, addend: Tensor | None, *tensors: Tensor) -> Tensor:
        saved = room_to_save(call, ctx.needs_input_grad[2:])
        remember(ctx, call, addend, saved, *tensors)
        return launch_forward(call, tensors, addend, saved)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if passes_nothing_on(ctx, *grads):
            return no_gradients(ctx)
        call, saved, tensors, grad, of_addend = recall(ctx, *grads)
        wanted = ctx.needs_input_grad[2:]
        if needs_general_route(grad):
            return None, of_addend, *general_backward(call, tensors, grad, wanted)
        return None, of_addend, *launch_backward(call, tensors, saved, grad, wanted)


def _can_add(addend: Any, call: Call) -> bool:
    op, graph = call.op, call.graph
    width = prod(op.shape)
    whole = (graph.num_dst, width) if call.flat else (graph.num_dst, *op.shape)
    return (
        type(addend) in PLAIN_TYPES
        and (addend.dtype, addend.device, addend.layout) == (op.dtype, graph.device, torch.strided)
        and addend.shape in ((width,), whole)
    )


class Operands(NamedTuple):
    """The tensors of a call, and how the kernels get their operands from them."""

    tensors: Sequence[Tensor]
    traits: Traits
    apply: Callable[..., Tensor] = direct_apply(Attend)
    infer: Callable[[Call, Sequence[Tensor], Tensor | None], Tensor] = launch_forward
    packing: tuple[int, int] = (0, 0)


def separate(tensors: Sequence[Tensor]) -> Operands:
    return Operands(tensors, traits_of(tensors))


def attend(
    op: Operator,
    graph: Graph,
    operands: Operands,
    constants: Constants = (),
    keep: Tensor | None = None,
    addend: Tensor | None = None,
    flat: bool = False,
    takes_none_as_zeros: bool = False,
) -> Tensor:
    """The differentiable result, with its heads joined if ``flat``, plus an ``addend``.

    An addend of one dimension is a bias of ``heads * depth`` numbers. Only :func:`separate`
    operands may come with a call that is not fused. If the result's gradient is None, so is the
    addend's, and so are the operands' unless the call ``takes_none_as_zeros``.
    """
    keep, tensors = readable_mask(op, keep), operands.tensors
    if not is_fused(op, graph):
        out = unfused.forward(op, graph, tensors, constants, keep)
        out = zeros_for_none(out) if takes_none_as_zeros else out
        out = out.flatten(1) if flat else out
    else:
        call, inside = Call(op, graph, constants, keep, flat), None
        if addend is not None and _can_add(addend, call):
            inside, addend = addend, None
        if wants_gradient(tensors if inside is None else (*tensors, inside)):
            out = operands.apply(call, inside, *tensors)
            if takes_none_as_zeros:
                out.grad_fn.takes_none_as_zeros = True  # type: ignore[union-attr]
        else:
            out = operands.infer(call, tensors, inside)
    if addend is None:
        return out
    return out + (addend.view(out.shape[1:]) if addend.dim() == 1 and not flat else addend)
