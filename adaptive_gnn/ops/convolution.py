"""The whole sparse part of a simple layer, as one autograd node and one launch each way.

The gradient of a sum is the same convolution, transposed.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.graph import other_side
from adaptive_gnn.ir.convolution import convolution, extreme
from adaptive_gnn.ir.operator import classic, operands_of
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ops.autograd import apply, batched, direct_apply, is_in_memory, no_gradients
from adaptive_gnn.ops.columns import column_sums
from adaptive_gnn.planning.planner import execute

Call = tuple[Graph, Reducer, str, torch.dtype]
"""With the side that gets the result, and the result's type."""

_is_grad_enabled = torch.is_grad_enabled


def run(
    call: Call, x: Tensor, weight: Any = None, eps: Any = None, root: Any = None, bias: Any = None
) -> Tensor:
    """Outside our autograd. ``x`` may be a batch of gradients."""
    graph, reduce, target, dtype = call
    op, reads = convolution(
        reduce,
        target,
        x.shape[1],
        dtype,
        x.dtype,
        None if weight is None else weight.dtype,
        None if eps is None else eps.dtype,
        None if root is None else root.dtype,
        None if bias is None else bias.dtype,
    )
    tensors = (x.contiguous(), weight, eps, root, bias)
    operands = [tensors[i] for i in reads]
    return execute(op, graph, operands)[0] if is_in_memory(x) else batched(op, graph, operands, ())


def _transposed(call: Call, dtype: torch.dtype, grad: Tensor, *terms: Any) -> Tensor:
    call = (call[0], call[1], other_side(call[2]), dtype)
    if _is_grad_enabled() and is_in_memory(grad):
        out: Tensor = _sum(call, grad, *terms, None, None)
        return out
    return run(call, grad, *terms)


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call, x: Tensor, weight: Any, eps: Any, root: Any, bias: Any
    ) -> Tensor:
        ctx.call, ctx.dtype = call, x.dtype
        ctx.set_materialize_grads(False)
        if weight is not None or eps is not None:
            _, wants_x, _, wants_eps, _, _ = ctx.needs_input_grad
            ctx.save_for_backward(
                *((weight, eps) if wants_x else (None, None)), x if wants_eps else None
            )
        return run(call, x, weight, eps, root, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if (grad := grads[0]) is None:
            return no_gradients(ctx)
        _, wants_x, _, _, wants_root, wants_bias = ctx.needs_input_grad
        weight, eps, x = ctx.saved_tensors or (None, None, None)
        for_x = _transposed(ctx.call, ctx.dtype, grad, weight, eps) if wants_x else None
        for_eps = (grad * x).sum().unsqueeze(0) if x is not None else None
        for_bias = column_sums(grad) if wants_bias else None
        return None, for_x, None, for_eps, grad if wants_root else None, for_bias


_sum = direct_apply(Convolution)


def convolve(
    graph: Graph,
    reduce: Reducer,
    x: Tensor,
    weight: Tensor | None = None,
    eps: Tensor | None = None,
    root: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """``reduce(weight[e] * x[u]) + (1 + eps) * x[v] + root[v] + bias``, over the edges into ``v``.

    The caller vouches for the tensors. ``x`` is saved for backward by a max or min, and for the
    gradient of ``weight`` or ``eps``.

    Args:
        reduce: a linear one, or a max or min, which take ``x`` alone.
        x: ``[num_src, width]``
        weight: ``[num_edges]``, for a sum or mean without ``eps``
        eps: ``[1]``, on a square graph
        root: ``[num_dst, width]``
        bias: ``[width]``
        dtype: The result has this type, or a wider one if a tensor does.
    """
    dtype, wants_gradient = dtype or x.dtype, False
    for tensor in (x, weight, eps, root, bias):
        if tensor is not None:
            wants_gradient = wants_gradient or tensor.requires_grad
            if tensor.dtype is not dtype:
                dtype = torch.promote_types(dtype, tensor.dtype)
    wants_gradient = wants_gradient and _is_grad_enabled()
    if not reduce.is_linear:
        ties = "share" if wants_gradient else "none"
        return apply(extreme(reduce, x.shape[1], x.dtype, ties), graph, (x,))
    if not wants_gradient:
        return run((graph, reduce, "v", dtype), x, weight, eps, root, bias)
    if weight is not None and weight.requires_grad:
        op = classic("mul", operands_of((x, weight), "ue"), reduce, dtype, "none")
        out = apply(op, graph, (x, weight))
        for term in (root, bias):
            out = out if term is None else out.add_(term)
        return out
    if eps is not None and x.requires_grad:
        eps = eps.clone()  # DDP writes to a buffer on every forward pass
    summed: Tensor = _sum((graph, reduce, "v", dtype), x, weight, eps, root, bias)
    return summed
