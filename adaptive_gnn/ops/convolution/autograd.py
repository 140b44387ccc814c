"""Convolutions under autograd. The gradient of a sum is the same convolution, transposed."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, Operator, accumulator, describe
from adaptive_gnn.ops.autograd import (
    apply_in_backward,
    direct_apply,
    is_in_memory,
    needs_general_route,
    no_gradients,
)
from adaptive_gnn.ops.columns import column_sums
from adaptive_gnn.ops.convolution.layout import Layout, layout_of
from adaptive_gnn.ops.convolution.running import Call, in_steps, run, run_operator
from cupy_kernels import runtime

_EXTREMES = ("max", "min")

_is_grad_enabled = torch.is_grad_enabled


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
        if grads[0] is None:
            return no_gradients(ctx)
        (grad,), (graph, layout, kind, target, _) = grads, ctx.call
        _, wants_x, _, _, wants_root, wants_bias = ctx.needs_input_grad
        weight, eps, x = ctx.saved_tensors or (None, None, None)
        for_x = None
        if wants_x:
            call = (graph, layout, kind, "u" if target == "v" else "v", ctx.dtype)
            is_general = runtime.failures or not is_in_memory(grad)
            transposed = in_steps if is_general else _sum if _is_grad_enabled() else run
            for_x = transposed(call, grad, weight, eps, None, None)
        for_eps = (grad * x).sum().unsqueeze(0) if x is not None else None
        for_bias = column_sums(grad) if wants_bias else None
        return None, for_x, None, for_eps, grad if wants_root else None, for_bias


class ForkedSum(torch.autograd.Function):
    """Gives ``x`` too, so that the gradient from its other use can join the transposed sum."""

    @staticmethod
    def forward(ctx: Any, call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
        ctx.call = call
        ctx.set_materialize_grads(False)
        return run(call, x, None, None, None, None), x

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[None, Tensor | None]:
        (grad, other), (graph, layout, kind, _, dtype) = grads, ctx.call
        if grad is None:
            return None, other
        call = (graph, layout, kind, "u", dtype)
        if needs_general_route(grad, other):
            for_x = in_steps(call, grad, None, None, None, None)
            return None, for_x if other is None else for_x + other
        return None, run(call, grad, None, None, other, None)


class ForkedExtreme(torch.autograd.Function):
    """As :class:`ForkedSum`. Tied edges share the gradient."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Operator, Graph, Layout], x: Tensor) -> tuple[Tensor, Tensor]:
        ctx.call = call
        out, ties = run_operator(*call, (x,))
        ctx.save_for_backward(x, out, ties)
        ctx.set_materialize_grads(False)
        return out, x

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[None, Tensor]:
        (op, graph, layout), (x, out, ties), (grad, other) = ctx.call, ctx.saved_tensors, grads
        if grad is None:
            return None, other
        share = (grad if x.itemsize > 2 else grad.float()) / ties
        gradient = op.gradients(graph.index_dtype)[0]
        assert gradient is not None
        if needs_general_route(share, other):
            for_x = apply_in_backward(gradient.operator, graph, (x, share, out.detach()), (), None)
            return None, for_x if other is None else for_x + other
        return None, run_operator(gradient.operator, graph, layout, (x, share, out), other)[0]


_sum, _forked_sum, _forked_extreme = map(direct_apply, (Convolution, ForkedSum, ForkedExtreme))


@lru_cache(maxsize=1024)
def _extreme_of(kind: str, width: int, dtype: torch.dtype, ties: str) -> Operator:
    row = (width,)
    return describe(load(0), (Operand("u", row, dtype),), row, "v", kind, row, dtype, ties)


def fork(graph: Graph, kind: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """``convolve(graph, kind, x), x``. What flows back into the second is added by the kernel that
    finds the gradient of the first, which spares autograd a pass over the nodes."""
    if not (x.requires_grad and _is_grad_enabled()):
        return convolve(graph, kind, x), x
    dtype = x.dtype
    both: tuple[Tensor, Tensor]
    layout = layout_of(graph, kind, accumulator(dtype), False)
    if kind in _EXTREMES:
        op = _extreme_of(kind, x.shape[1], dtype, "share")
        both = _forked_extreme((op, graph, layout), x)
    else:
        both = _forked_sum((graph, layout, kind, "v", dtype), x)
    return both


def convolve(
    graph: Graph,
    kind: str,
    x: Tensor,
    weight: Tensor | None = None,
    eps: Tensor | None = None,
    root: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """``reduce(weight[e] * x[u]) + (1 + eps) * x[v] + root[v] + bias``, over the edges into ``v``.

    The caller vouches for the tensors, and that there are edges and features. ``x`` is saved for
    backward by a ``max`` or ``min``, and for the gradient of ``weight`` or ``eps``.

    Args:
        kind: ``sum`` or ``mean``; ``max`` or ``min``, which take ``x`` alone; ``normalised``, a sum
            with no ``weight`` in which each edge is divided by the roots of its ends' in-degrees;
            or ``normalised with loops``, after making sure of exactly one loop on every node.
        x: ``[num_src, width]``
        weight: ``[num_edges]``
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
    if wants_gradient and kind in _EXTREMES:
        return fork(graph, kind, x)[0]
    layout = layout_of(graph, kind, accumulator(dtype), weight is not None)
    if kind in _EXTREMES:
        return run_operator(_extreme_of(kind, x.shape[1], x.dtype, "none"), graph, layout, (x,))[0]
    if wants_gradient and eps is not None and x.requires_grad:
        eps = eps.clone()  # DDP writes to a buffer on every forward pass
    if not wants_gradient:
        way = run
    else:
        way = in_steps if weight is not None and weight.requires_grad else _sum
    out: Tensor = way((graph, layout, kind, "v", dtype), x, weight, eps, root, bias)
    return out
