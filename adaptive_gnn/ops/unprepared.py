"""A layer's sum over a small graph on a GPU, where the host's calls set the time.

Nothing is derived from the ids or kept of them, so their content needs no check.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.backends import plain
from adaptive_gnn.device import launcher
from adaptive_gnn.device.launcher import readable
from adaptive_gnn.ir.reducers import SUM, Reducer
from adaptive_gnn.ops.autograd import direct_apply, needs_general_route, no_gradients
from cupy_kernels.geometry import unprepared_geometry
from cupy_kernels.source import unprepared_source

_LABELS = (("sum -> v", "unprepared"), ("sum -> u", "unprepared"))


def _launch(
    edge_index: Tensor, row: int, num_to: int, table: Tensor, *others: Tensor | None
) -> None:
    """Gathers by one ``row`` of the ids. ``others`` are the kernel's optional arrays, in order.

    All but the ids are :func:`readable`.
    """
    (num_from, width), count = table.shape, edge_index.shape[1]
    start, (between, stride) = edge_index.data_ptr(), edge_index.stride()
    ends = (start + 8 * between, start) if row else (start, start + 8 * between)
    lane_bits, blocks = unprepared_geometry(count + (0 if others[4] is None else num_to), width)
    words = [*ends, stride, count, num_from, num_to, width, lane_bits, table.data_ptr()]
    words += launcher.addresses_of(others)
    kernel = launcher.load(unprepared_source, table.get_device(), table.dtype)
    launcher.launch(kernel, blocks, words)
    reporting.operator_calls[_LABELS[row]] += 1


def _forward(
    edges: Unprepared, x: Tensor, addend: Any, eps: Any, messages: Any = None, eps_copy: Any = None
) -> Tensor:
    x = readable(x, 4)
    out = x.new_zeros((edges.num_dst, x.shape[1]))
    addend = None if addend is None else readable(addend, 4)
    eps = None if eps is None else readable(eps, 4)
    _launch(edges.edge_index, 0, edges.num_dst, x, addend, None, messages, out, eps, eps_copy)
    return out


def _general_backward(
    ctx: Any, edge_index: Tensor, rectified: Any, eps: Any, grad: Any, per_edge: Any = None
) -> tuple[Tensor | None, Tensor]:
    """The gradients of ``x`` and the addend, from those of the sums and the rectified messages."""
    src, dst = edge_index.unbind()
    if grad is not None:
        gathered = grad.index_select(0, dst)
        per_edge = gathered if per_edge is None else gathered + per_edge
    if rectified is not None:
        per_edge = torch.ops.aten.threshold_backward(per_edge, rectified, 0)
    if not ctx.needs_input_grad[1]:
        return None, per_edge
    for_x = plain.scatter(per_edge, src, ctx.num_src, SUM)
    return for_x if grad is None or eps is None else for_x + (1 + eps) * grad, per_edge


class Summed(torch.autograd.Function):
    """Rectified messages are a second result, so that a second derivative reaches them."""

    @staticmethod
    def forward(
        ctx: Any, edges: Unprepared, x: Tensor, addend: Tensor | None, eps: Tensor | None
    ) -> tuple[Tensor, ...]:
        _, wants_x, wants_addend, wants_eps = ctx.needs_input_grad
        edge_index, messages, eps_copy = None, None, None
        if wants_x or wants_addend:
            edge_index = edges.edge_index
            messages = None if addend is None else addend.new_empty(addend.shape)
        if wants_x and eps is not None and not wants_eps:
            eps_copy = eps.new_empty(1)  # DDP writes to a buffer on every forward pass
        out = _forward(edges, x, addend, eps, messages, eps_copy)
        kept = eps if wants_x and wants_eps else eps_copy
        ctx.save_for_backward(edge_index, messages, kept, x if wants_eps else None)
        ctx.set_materialize_grads(False)
        ctx.num_src = x.shape[0]
        return (out,) if messages is None else (out, messages)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        grad, is_second_order = grads[0], len(grads) > 1 and grads[1] is not None
        if grad is None and not is_second_order:
            return no_gradients(ctx)
        _, wants_x, wants_addend, _ = ctx.needs_input_grad
        edge_index, rectified, eps, x = ctx.saved_tensors
        for_eps = None if x is None or grad is None else (grad * x).sum().unsqueeze(0)
        if edge_index is None:
            return None, None, None, for_eps
        if is_second_order or needs_general_route(grad):
            for_x, per_edge = _general_backward(ctx, edge_index, rectified, eps, *grads)
            return None, for_x, per_edge if wants_addend else None, for_eps
        grad = readable(grad, 4)
        for_x = grad.new_zeros((ctx.num_src, grad.shape[1])) if wants_x else None
        for_addend = grad.new_empty(rectified.shape) if wants_addend else None
        rectified = None if rectified is None else readable(rectified, 4)
        _launch(edge_index, 1, ctx.num_src, grad, None, rectified, for_addend, for_x, eps, None)
        return None, for_x, for_addend, for_eps


_summed = direct_apply(Summed)


class Unprepared(NamedTuple):
    """Edges that would take the host longer to prepare than to use. Their ids are int64, and were
    in range when last seen."""

    edge_index: Tensor
    num_dst: int

    def _sum(self, x: Tensor, addend: Tensor | None, eps: Tensor | None) -> Tensor:
        if not torch.is_grad_enabled():
            return _forward(self, x, addend, eps)
        if eps is not None and eps.requires_grad and x.requires_grad:
            eps = eps.clone()  # stock code saves only ``1 + eps``
        out: Tensor = _summed(self, x, addend, eps)[0]
        return out

    def convolve(
        self,
        reduce: Reducer,
        x: Tensor,
        weight: Tensor | None = None,
        eps: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        """As :meth:`Edges.convolve`. With an ``addend``, messages are ``relu(x[u] + addend[e])``.

        Weights, maxima, 16 bits and mixed types take PyTorch's own gather and scatter.
        """
        is_uniform = x.itemsize > 2 and (addend is None or addend.dtype is x.dtype)
        if weight is None and reduce.is_linear and is_uniform:
            if reduce is SUM and (eps is None or eps.dtype is x.dtype):
                return self._sum(x, addend, eps)
            out = self._sum(x, addend, None)
            out = plain.averaged(out, self.edge_index[1]) if reduce.is_average else out
        else:
            reporting.fallback_calls["whole layer", "small input"] += 1
            src, dst = self.edge_index.unbind()
            messages = x.index_select(0, src)
            messages = messages if weight is None else weight.unsqueeze(1) * messages
            messages = messages if addend is None else (messages + addend).relu()
            out = plain.scatter(messages, dst, self.num_dst, reduce)
        return out if eps is None else out.addcmul(x, eps.add(1))
