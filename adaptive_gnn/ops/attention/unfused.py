"""Attention from the general operators, which store a weight per edge and head.

It serves every device and shape, and its gradients can be differentiated and batched.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.ir.attention import softmax_of
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import COPY, Operand, Operator, Part, describe
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops.autograd import apply, apply_in_backward, run_gradients
from adaptive_gnn.ops.softmax import softmax, stages

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


class _Steps(NamedTuple):
    scores: Part
    logits: Operator
    total: Part
    """It reads the weights as a further, last operand."""


@lru_cache(maxsize=1024)
def _steps(op: Operator) -> _Steps:
    softmax, head = softmax_of(op), (op.shape[0], 1)
    weights, shape = Operand("e", head, op.real), op.shape if softmax.dot else head
    return _Steps(
        op.part(softmax.score, shape=shape, target="e", reduce=NONE, out_shape=head, dtype=op.real),
        describe(COPY, (weights,), head, "e", NONE, head, op.real),
        op.part(("mul", op.expr, load(len(op.operands))), (weights,)),
    )


def _run(step: Part, graph: Graph, tensors: Sequence[Tensor], constants: Constants) -> Tensor:
    return apply(step.operator, graph, [tensors[i] for i in step.reads], constants)


def _scores(op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants) -> Tensor:
    scores, scale = _run(_steps(op).scores, graph, tensors, constants), softmax_of(op).scale
    return scores if scale == 1 else scores * scale


def _weights(op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants) -> Tensor:
    scores = _scores(op, graph, tensors, constants)
    return softmax(_steps(op).logits, graph, (scores,), (), softmax_of(op).masked_rows_are_zero)


def _dropped(op: Operator, weights: Tensor, keep: Tensor | None) -> Tensor:
    return weights if keep is None else weights * keep.unsqueeze(-1) * softmax_of(op).boost


def forward(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants, keep: Tensor | None
) -> Tensor:
    weights = _dropped(op, _weights(op, graph, tensors, constants), keep)
    return _run(_steps(op).total, graph, (*tensors, weights), constants)


def statistics(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants
) -> Tensor:
    """What the fused kernels keep of each row for backward: its peak, and one over its sum."""
    scores, steps = _scores(op, graph, tensors, constants), stages(_steps(op).logits)
    peak = apply(steps.peak, graph, (scores,))
    total = apply(steps.total, graph, (scores, peak))
    return torch.cat([peak, total.reciprocal().masked_fill_(total == 0, 0)], -1)


def backward(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    keep: Tensor | None,
    grad: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    steps = _steps(op)
    results: list[Tensor | None] = [None] * len(tensors)

    def pull_back(part: Part, *extras: Tensor) -> list[Tensor | None]:
        """Adds to the results, and returns the gradients of the step's further operands."""
        step, reads = part.operator, [i for i in part.reads if i < len(tensors)]
        wants = [*(wanted[i] for i in reads), *[True] * (len(step.operands) - len(reads))]
        gradients, available = step.gradients(graph.index_dtype), [tensors[i] for i in reads]
        parts = run_gradients(step, gradients, wants, graph, [*available, *extras], constants, None)
        for i, term in zip(reads, parts, strict=False):
            if term is not None:
                earlier = results[i]
                results[i] = term if earlier is None else earlier + term
        return parts[len(reads) :]

    weights = _weights(op, graph, tensors, constants)
    (pulled,) = pull_back(steps.total, _dropped(op, weights, keep), grad)
    assert pulled is not None
    pulled, inner = _dropped(op, pulled, keep), stages(steps.logits)
    mean = apply_in_backward(inner.expected_grad, graph, (weights, pulled), (), None)
    available = (weights, weights, pulled, mean)  # the first stands for the logits, never read
    (pulled,) = run_gradients(steps.logits, inner.gradients, [True], graph, available, (), None)
    assert pulled is not None
    pull_back(steps.scores, pulled * softmax_of(op).scale)
    return results
