"""Max and min as DGL and torch-scatter define them: NaN is passed over, and the first edge wins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants, Result
from adaptive_gnn.device import devices, launcher
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ir.rewrites import passing_over_nan
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning.planner import execute
from cupy_kernels.geometry import drop_infinite_blocks
from cupy_kernels.source import drop_infinite_source

_NO_EDGE = -1


def drop_infinite(graph: Graph, out: Tensor, winners: Tensor | None) -> None:
    """In place: infinite elements become zeros that no edge won."""
    if not devices.is_on_host(out):
        if count := out.numel():
            settings = (graph.device_index, out.dtype, graph.index_dtype)
            kernel = launcher.load(drop_infinite_source, *settings)
            words = [out.data_ptr(), launcher.address_of(winners), count]
            launcher.launch(kernel, drop_infinite_blocks(count), words, takes_padding=True)
    elif not (out.is_cpu and math.isfinite(out.sum())):  # far faster than masking
        infinite = out.isinf()
        out.masked_fill_(infinite, 0)
        if winners is not None:
            winners.masked_fill_(infinite, _NO_EDGE)


def _forward(
    op: Operator,
    graph: Graph,
    empty: Tensor | None,
    constants: Constants,
    tensors: Sequence[Tensor],
) -> Result:
    identity, guarded = op.reduce.identity, passing_over_nan(op, len(constants))
    out, ties = execute(guarded, graph, tensors, (*constants, identity), None)
    if empty is None:
        drop_infinite(graph, out, ties)
        return out, ties
    # On the CPU, looking for an infinity takes far less time than masking.
    if ties is not None and not (devices.is_on_host(out) and math.isfinite(out.sum())):
        ties.masked_fill_(out == identity, _NO_EDGE)
    if empty.dtype is torch.bool:
        out.masked_fill_(align(empty, out.dim() - 1), identity)
    elif empty.shape[0]:
        out.index_fill_(0, empty, identity)
    return out, ties


class Extreme(torch.autograd.Function):
    """The autograd step. Its gradients are those of the plain maximum, which keep no messages."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        op, graph, find, constants, gradients = call
        out, ties = find(tensors)
        ctx.call = op, graph, constants, gradients
        saved = autograd.operands_to_save(gradients, tensors)
        ctx.save_for_backward(*saved, ties)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, graph, constants, gradients = ctx.call
        *saved, ties = ctx.saved_tensors
        wanted, available = ctx.needs_input_grad[1:], (*saved, grads[0], ties)
        return None, *autograd.run_gradients(
            op, gradients, wanted, graph, available, constants, None
        )


_apply = autograd.direct_apply(Extreme)


def extreme(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    empty_rows: Tensor | None,
    through_losers: bool = False,
) -> Tensor:
    """DGL's result of ``op``, which has ``first`` ties if a gradient is wanted.

    The ``empty_rows``, by ids or a mask, are infinite. With None, they and all other infinities
    are zeros. ``through_losers`` is as for :meth:`Operator.gradients`.
    """
    if op.ties == "none":
        return _forward(op, graph, empty_rows, constants, tensors)[0]
    gradients = op.gradients(graph.index_dtype, through_losers)
    find = partial(_forward, op, graph, empty_rows, constants)
    out: Tensor = _apply((op, graph, find, constants, gradients), *tensors)
    return out


def winners(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants, bound: float
) -> tuple[Tensor, Tensor]:
    """The result of ``op``, which has ``first`` ties, and the edge that has won each element.

    A message has to beat ``bound``. Where none does, they are 0 and the number of edges.
    """
    guarded, edges = passing_over_nan(op, len(constants)), []

    def find(operands: Sequence[Tensor]) -> Result:
        out, ties = execute(guarded, graph, operands, (*constants, bound), None)
        assert ties is not None
        is_unwon = (out == bound) | (ties < 0) | (ties >= graph.num_edges)
        edges.append(ties.masked_fill_(is_unwon, graph.num_edges).to(torch.int64, copy=True))
        return out.masked_fill_(is_unwon, 0), ties

    if not autograd.wants_gradient(tensors):
        return find(tensors)[0], edges[0]
    gradients = op.gradients(graph.index_dtype)
    return _apply((op, graph, find, constants, gradients), *tensors), edges[0]
