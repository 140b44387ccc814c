"""Attention from the general operators, which store a weight per edge and head.

It serves every device and shape, and its gradients can be differentiated and batched.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from adaptive_gnn.ir.expression import load, renumber, slots
from adaptive_gnn.ir.operator import Operand, Operator, describe
from adaptive_gnn.ops.attention.description import Attention
from adaptive_gnn.ops.autograd import Constants, apply, apply_in_backward, run_gradients
from adaptive_gnn.ops.softmax import softmax, stages

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


class _Steps(NamedTuple):
    scores: Operator
    score_reads: list[int]
    logits: Operator
    total: Operator
    """Of the operands that the value reads, and then the weights."""
    value_reads: list[int]


@lru_cache(maxsize=1024)
def _steps(op: Attention) -> _Steps:
    head, full = (op.heads, 1), (op.heads, op.depth)
    weights = Operand("e", head, op.real)
    score_reads, value_reads = slots(op.score), slots(op.value)
    score, scored = renumber(op.score, score_reads.index), [op.operands[i] for i in score_reads]
    weighted = ("mul", renumber(op.value, value_reads.index), load(len(value_reads)))
    summed = (*(op.operands[i] for i in value_reads), weights)
    return _Steps(
        describe(score, tuple(scored), full if op.dot else head, "e", "none", head, op.real),
        score_reads,
        describe(load(0), (weights,), head, "e", "none", head, op.real),
        describe(weighted, summed, full, "v", "sum", full, op.dtype),
        value_reads,
    )


def _weights(
    op: Attention, graph: Graph, tensors: Sequence[Tensor], constants: Constants
) -> Tensor:
    steps = _steps(op)
    scores = apply(steps.scores, graph, [tensors[i] for i in steps.score_reads], constants)
    scores = scores if op.scale == 1 else scores * op.scale
    return softmax(steps.logits, graph, (scores,), (), op.masked_rows_are_zero)


def _dropped(op: Attention, weights: Tensor, keep: Tensor | None) -> Tensor:
    return weights if keep is None else weights * keep.unsqueeze(-1) * op.boost


def forward(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    keep: Tensor | None,
) -> Tensor:
    steps, weights = _steps(op), _dropped(op, _weights(op, graph, tensors, constants), keep)
    return apply(steps.total, graph, [*(tensors[i] for i in steps.value_reads), weights], constants)


def backward(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    keep: Tensor | None,
    grad: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    steps = _steps(op)
    results: list[Tensor | None] = [None] * len(tensors)

    def pull_back(step: Operator, reads: list[int], *extras: Tensor) -> list[Tensor | None]:
        """Adds to the results, and returns the gradients of the step's further operands."""
        wants = [*(wanted[i] for i in reads), *[True] * (len(step.operands) - len(reads))]
        gradients, available = step.gradients(graph.index_dtype), [tensors[i] for i in reads]
        parts = run_gradients(step, gradients, wants, graph, [*available, *extras], constants, None)
        for i, part in zip(reads, parts, strict=False):
            if part is not None:
                earlier = results[i]
                results[i] = part if earlier is None else earlier + part
        return parts[len(reads) :]

    weights = _weights(op, graph, tensors, constants)
    (pulled,) = pull_back(steps.total, steps.value_reads, _dropped(op, weights, keep), grad)
    assert pulled is not None
    pulled, inner = _dropped(op, pulled, keep), stages(steps.logits)
    mean = apply_in_backward(inner.expected_grad, graph, (weights, pulled), (), None)
    available = (weights, weights, pulled, mean)  # the first stands for the logits, never read
    (pulled,) = run_gradients(steps.logits, inner.gradients, [True], graph, available, (), None)
    assert pulled is not None
    pull_back(steps.scores, steps.score_reads, pulled * op.scale)
    return results
