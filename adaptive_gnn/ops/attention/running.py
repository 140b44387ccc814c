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
from adaptive_gnn.ops.plan import readable

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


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


def forward(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result, and ``[num_dst, heads, 2]`` of ``op.real`` for :func:`backward`."""
    rows, device, keep = graph.num_dst, graph.device, _readable_mask(op, keep)
    statistics = torch.empty((rows, op.heads, 2), dtype=op.real, device=device)
    if not is_fused(op, graph):
        with torch.no_grad():
            return unfused.forward(op, graph, tensors, constants, keep), statistics.zero_()
    out = torch.empty((rows, op.heads, op.depth), dtype=op.dtype, device=device)
    inputs = [readable(tensor, 16) for tensor in tensors]
    addresses = addresses_of([out, statistics, keep, *[None] * (2 + len(inputs)), *inputs])
    plan(op, "forward", (), graph).launch(addresses, constants)
    return out, statistics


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
    """The gradient of each wanted operand, with its shape and type; None for the others."""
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
    out, statistics, grad = readable(out, 16), readable(statistics, 16), readable(grad, 16)
    addresses = addresses_of([out, statistics, keep, grad, digests, *results, *inputs])
    by_destination.launch(addresses, constants)
    if digests is not None:
        plan(op, "source", wanted, graph).launch(addresses, constants)
    for i, sums in shared:
        results[i] = sums.sum(0, keepdim=True).to(op.operands[i].dtype)
    return results


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        op, graph, constants, keep, editable = call
        ctx.call = (op, graph, constants)
        out, statistics = forward(op, graph, tensors, constants, keep)
        ctx.save_for_backward(keep, out.clone() if editable else out, statistics, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, graph, constants = ctx.call
        keep, out, statistics, *tensors = ctx.saved_tensors
        grad, wanted = grads[0], ctx.needs_input_grad[1:]
        if torch.is_grad_enabled() or not torch._C._has_storage(grad):
            return None, *unfused.backward(op, graph, tensors, constants, keep, grad, wanted)
        return None, *backward(op, graph, tensors, constants, keep, out, statistics, grad, wanted)


_apply = direct_apply(Attend)


def attend(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
    editable: bool = False,
) -> Tensor:
    """The differentiable result. Backward reads it, or a copy if it has to be ``editable``."""
    if not is_fused(op, graph):
        return unfused.forward(op, graph, tensors, constants, _readable_mask(op, keep))
    if wants_gradient(tensors):
        out: Tensor = _apply((op, graph, constants, keep, editable), *tensors)
        return out
    return forward(op, graph, tensors, constants, keep)[0]
