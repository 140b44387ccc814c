"""GAT on one set of nodes: both scores per node and the attention, as one step of autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from adaptive_gnn.device.launcher import readable
from adaptive_gnn.ir.attention import traits_of
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ops.attention import projection
from adaptive_gnn.ops.attention.passes import (
    NOTHING,
    Call,
    Saved,
    launch_backward,
    launch_forward,
    room_to_save,
    starts_of,
)
from adaptive_gnn.ops.attention.running import (
    Operands,
    general_backward,
    passes_nothing_on,
    recall,
    remember,
)
from adaptive_gnn.ops.autograd import direct_apply, needs_general_route, no_gradients

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

_ALWAYS = (True, True, True)
"""The values' gradient needs those of both scores."""


def _halves(scores: Tensor) -> list[int]:
    return list(starts_of(scores, 2, scores.numel() // 2))


def _forward(
    call: Call, tensors: Sequence[Tensor], addend: Tensor | None, saved: Saved
) -> tuple[Tensor, Tensor]:
    values, op = readable(tensors[0]), call.op
    scores = values.new_empty((2, values.shape[0], op.shape[0]), dtype=op.operands[1].dtype)
    halves = _halves(scores)
    projection.launch(values, tensors[1:3], halves)
    return launch_forward(call, tensors[3:], addend, saved, [values.data_ptr(), *halves]), scores


class AttendScored(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, addend: Tensor | None, *tensors: Tensor) -> Tensor:
        saved = room_to_save(call, _ALWAYS + ctx.needs_input_grad[5:])
        result, scores = _forward(call, tensors, addend, saved)
        remember(ctx, call, addend, saved, scores, *tensors)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if passes_nothing_on(ctx, *grads):
            return no_gradients(ctx)
        wanted = _ALWAYS + ctx.needs_input_grad[5:]
        call, saved, (scores, values, *rest), grad, of_addend = recall(ctx, *grads)
        vectors, others = rest[:2], rest[2:]
        if needs_general_route(grad):
            x = values.reshape(-1, *call.op.shape)
            tensors = [x, *projection.plain_products(x.to(scores.dtype), vectors), *others]
            results = general_backward(call, tensors, grad, wanted)
            pulled, *of_vectors = projection.plain_gradients(x, vectors, results[0], results[1:3])
            return None, of_addend, pulled.reshape(values.shape), *of_vectors, *results[3:]
        values, scores = readable(values), readable(scores)
        pulled, of_scores = torch.empty_like(values), torch.empty_like(scores)
        address, halves = pulled.data_ptr(), _halves(of_scores)
        places = ([values.data_ptr(), *_halves(scores)], [address, *halves])
        results = launch_backward(call, others, saved, grad, wanted, *places)
        of_vectors = [*projection.launch(values, vectors, halves, address, address)]
        return None, of_addend, pulled, *of_vectors, *results


_apply = direct_apply(AttendScored)


def _infer(call: Call, tensors: Sequence[Tensor], addend: Tensor | None) -> Tensor:
    return _forward(call, tensors, addend, NOTHING)[0]


def can_score(values: Any, graph: Graph, vectors: Sequence[Tensor]) -> bool:
    """Whether this is a matrix with a row for the nodes of both sides, and suits the vectors."""
    shape = vectors[0].shape[1:]
    return (
        type(values) is Tensor
        and values.shape == (graph.num_src, shape.numel())
        and (graph.num_src, graph.device) == (graph.num_dst, values.device)
        and projection.fits(values, shape, vectors)
    )


def scored(values: Tensor, vectors: Sequence[Tensor], others: Sequence[Tensor]) -> Operands:
    """The first three operands are those that ``project`` would give, if :func:`can_score`."""
    _, heads, depth = vectors[0].shape
    score = ((heads, 1), accumulator(values.dtype))
    traits = (((heads, depth), values.dtype), score, score, *traits_of(others))
    return Operands([values, *vectors, *others], traits, _apply, _infer)
