"""Several reductions of one message under autograd: one step, and one pass for each operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.ir.operator import Operator, accumulator
from adaptive_gnn.ir.together import gradients
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning.planner import execute

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


def _apart(stacked: Tensor, count: int) -> tuple[Tensor, ...]:
    """No views: each has its own version, so that an edit of one leaves the others valid."""
    return tuple(stacked.unsafe_split_with_sizes([stacked.shape[0] // count] * count))


class Together(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        op, graph, constants = ctx.call = call
        out, ties = execute(op, graph, tensors, constants)
        results = _apart(out, op.reduce.results)
        saved = autograd.operands_to_save(
            gradients(op, graph.index_dtype, op.reduce.members), tensors
        )
        compared = results[: op.reduce.extremes] if op.ties == "share" else ()
        ctx.save_for_backward(ties, *saved, *compared)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        op, graph, constants = ctx.call
        (ties, *saved), count, real = ctx.saved_tensors, len(op.operands), accumulator(op.dtype)
        ties = () if ties is None else _apart(ties, op.reduce.extremes)
        available, members = saved[:count], []
        for place, (member, grad) in enumerate(zip(op.reduce.members, grads, strict=True)):
            if grad is None:
                continue
            members.append(member)
            if member.is_average:
                inverse = graph.ids(op.target).powers(graph.rows(op.target), -1, real)
                available.append(grad * inverse.view(-1, *[1] * len(op.out_shape)))
            elif not member.is_extreme:
                available.append(grad)
            elif op.ties == "share":
                available += (grad.to(real) / ties[place], saved[count + place].detach())
            else:
                available += (grad, ties[place])
        if not members:
            return autograd.no_gradients(ctx)
        parts, wanted = gradients(op, graph.index_dtype, tuple(members)), autograd.asked_for(ctx)
        return None, *autograd.run_gradients(op, parts, wanted, graph, available, constants, None)


_apply = autograd.direct_apply(Together)


def apply(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants = ()
) -> tuple[Tensor, ...]:
    """The differentiable result of each member of the operator's reducer."""
    if autograd.wants_gradient(tensors):
        results: tuple[Tensor, ...] = _apply((op, graph, constants), *tensors)
        return results
    return _apart(execute(op, graph, tensors, constants)[0], op.reduce.results)
