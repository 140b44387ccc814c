"""Runs attention, inside autograd or outside. The caller vouches that the tensors match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from adaptive_gnn import devices
from adaptive_gnn.ops.attention import unfused
from adaptive_gnn.ops.attention.description import Attention
from adaptive_gnn.ops.attention.plans import addresses_of, plan
from adaptive_gnn.ops.attention.rule import MAX_DEPTH
from adaptive_gnn.ops.autograd import Constants, direct_apply, wants_gradient
from adaptive_gnn.ops.operator import PLAIN_TYPES
from adaptive_gnn.ops.plan import address_of, readable

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

_Call = tuple[Attention, "Graph", Constants, Tensor | None, bool]


def is_fused(op: Attention, graph: Graph) -> bool:
    return (
        graph.device.type == devices.KERNEL_DEVICE
        and graph.num_edges > 0
        and op.heads > 0
        and 0 < op.depth <= MAX_DEPTH
    )


def _readable_mask(op: Attention, keep: Tensor | None) -> Tensor | None:
    if (keep is None) != (op.dropout == 0):
        raise ValueError("attention needs a mask if it has dropout, and only then")
    return None if keep is None else readable(keep, 1)


def _launch_forward(
    call: _Call,
    tensors: Sequence[Tensor],
    addend: Tensor | None,
    out: Tensor | None,
    statistics: Tensor | None,
) -> Tensor:
    op, graph, constants, keep, flat = call
    features = (op.heads * op.depth,) if flat else (op.heads, op.depth)
    result = torch.empty((graph.num_dst, *features), dtype=op.dtype, device=graph.device)
    inputs = [readable(tensor, 16) for tensor in tensors]
    addend = None if addend is None else readable(addend, 16)
    words = [result.data_ptr(), address_of(addend), int(addend is not None and addend.dim() > 1)]
    words += addresses_of([out, statistics, keep, *[None] * (2 + len(inputs)), *inputs])
    plan(op, "forward", (), graph).launch(words, constants)
    return result


def forward(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result, and ``[num_dst, heads, 2]`` of ``op.real`` for :func:`backward`."""
    keep = _readable_mask(op, keep)
    statistics = torch.empty((graph.num_dst, op.heads, 2), dtype=op.real, device=graph.device)
    if not is_fused(op, graph):
        with torch.no_grad():
            return unfused.forward(op, graph, tensors, constants, keep), statistics.zero_()
    call = (op, graph, constants, keep, False)
    return _launch_forward(call, tensors, None, None, statistics), statistics


def backward(
    op: Attention,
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
    keep, wanted = _readable_mask(op, keep), tuple(wanted)
    if not is_fused(op, graph):
        with torch.no_grad():
            return unfused.backward(op, graph, tensors, constants, keep, grad, wanted)
    by_destination = plan(op, "destination", wanted, graph)
    inputs = [readable(tensor, 16) for tensor in tensors]
    results: list[Tensor | None] = [None] * len(inputs)
    digests, shared = None, []
    for i, (side, shape, _) in enumerate(op.operands):
        if wanted[i] and side == "g":
            sums = statistics.new_empty((by_destination.geometry.warps_per_tile, *shape))
            results[i] = sums
            shared.append((i, sums))
        elif wanted[i]:
            results[i] = torch.empty_like(inputs[i])
            if side == "u" and digests is None:
                digests = statistics.new_empty((graph.num_dst, op.heads, 4))
    out = out if out.dtype is op.real else out.to(op.real)
    out, statistics, grad = readable(out, 16), readable(statistics, 16), readable(grad, 16)
    words = [0, 0, 0, *addresses_of([out, statistics, keep, grad, digests, *results, *inputs])]
    by_destination.launch(words, constants)
    if digests is not None:
        plan(op, "source", wanted, graph).launch(words, constants)
    for i, sums in shared:
        results[i] = sums.sum(0, keepdim=True).to(op.operands[i].dtype)
    return results


class Attend(torch.autograd.Function):
    """It saves a second result, unrounded and without the addend. Callers may edit theirs."""

    @staticmethod
    def forward(ctx: Any, call: _Call, addend: Tensor | None, *tensors: Tensor) -> Tensor:
        op, graph, constants, keep, _ = call
        ctx.call = (op, graph, constants, addend is not None and addend.dim() == 1)
        rows, device = (graph.num_dst, op.heads), graph.device
        out = torch.empty((*rows, op.depth), dtype=op.real, device=device)
        statistics = torch.empty((*rows, 2), dtype=op.real, device=device)
        result = _launch_forward(call, tensors, addend, out, statistics)
        ctx.save_for_backward(keep, out, statistics, *tensors)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, graph, constants, is_bias = ctx.call
        keep, out, statistics, *tensors = ctx.saved_tensors
        (grad,), (_, wants_addend, *wanted) = grads, ctx.needs_input_grad
        call, of_addend = (op, graph, tensors, constants, keep), None
        if wants_addend:
            of_addend = grad.sum(0).reshape(-1) if is_bias else grad
        if torch.is_grad_enabled() or not torch._C._has_storage(grad):
            return None, of_addend, *unfused.backward(*call, grad.reshape(out.shape), wanted)
        return None, of_addend, *backward(*call, out, statistics, grad, wanted)


_apply = direct_apply(Attend)


def _can_add(addend: Any, op: Attention, graph: Graph, flat: bool) -> bool:
    width = op.heads * op.depth
    whole = (graph.num_dst, width) if flat else (graph.num_dst, op.heads, op.depth)
    return (
        type(addend) in PLAIN_TYPES
        and (addend.dtype, addend.device, addend.layout) == (op.dtype, graph.device, torch.strided)
        and addend.shape in ((width,), whole)
    )


def attend(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
    addend: Tensor | None = None,
    flat: bool = False,
) -> Tensor:
    """The differentiable result, with its heads joined if ``flat``, plus an ``addend``.

    An addend of one dimension is a bias of ``heads * depth`` numbers.
    """
    keep = _readable_mask(op, keep)
    if not is_fused(op, graph):
        out = unfused.forward(op, graph, tensors, constants, keep)
        out = out.flatten(1) if flat else out
    else:
        call, inside = (op, graph, constants, keep, flat), None
        if addend is not None and _can_add(addend, op, graph, flat):
            inside, addend = addend, None
        if wants_gradient(tensors if inside is None else (*tensors, inside)):
            out = _apply(call, inside, *tensors)
        else:
            out = _launch_forward(call, tensors, inside, None, None)
    if addend is None:
        return out
    return out + (addend.view(out.shape[1:]) if addend.dim() == 1 and not flat else addend)
