"""Leaves the first calls on a graph to DGL, which has less to prepare for a graph seen once.

A graph that keeps coming back takes our kernels, wide sums on the CPU apart.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Bypassed
from adaptive_gnn.device import scope
from adaptive_gnn.device.mode import saved_tensor_hooks
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.messages import Message
from adaptive_gnn_dgl.relations import Relation

NEW_EDGES, PLAIN_SUM_EDGES, SOFTMAX_EDGES, SEGMENT_ROWS = 2**17, 2**22, 2**11, 2**17
"""From these sizes on, our kernels take even the first call."""
NEW_EDGES_ON_GPU = 2**19 if HAS_CUDA else 0
FAMILIAR_AFTER = 12
LAZY_WORK, LAZY_WIDTH, LAZY_WORK_ON_GPU = 2**18, 8, 2**24
"""Edges x features, and on the CPU also features, from which a lazy tensor repays its host time."""
_WIDE_FEATURES, _WIDE_DEGREE = 512, 16

_CPU = torch.device("cpu")
_EXACT = (torch.float32, torch.float64)
_deterministic = torch._C._get_deterministic_algorithms


def is_allowed(*operands: Any) -> bool:
    """Not in half precision, where DGL's sums stall, nor where every bit has to repeat.

    Nor in a replayed step: DGL may launch on a stream that is not being captured."""
    if scope.active is not None and scope.current():
        return False
    for operand in operands:
        if operand is not None and not (
            isinstance(operand, Tensor)
            and (operand.is_cpu or (HAS_CUDA and not torch.is_autocast_enabled("cuda")))
            and operand.dtype in _EXACT
            and operand.numel()
        ):
            return False
    return not reporting.strict and not _deterministic()


def takes(relation: Relation, *operands: Any, on_cpu: int | None = None) -> bool:
    """A checkpoint must take the same path when it runs again, so there history does not count."""
    is_cpu = relation.device == _CPU
    if relation.rows["e"] >= ((on_cpu or NEW_EDGES) if is_cpu else NEW_EDGES_ON_GPU):
        return False
    is_new = not relation.is_converted and (
        relation.bypassed_calls < FAMILIAR_AFTER
        or (not is_cpu and torch.cuda.is_current_stream_capturing())
    )
    return (is_new or bool(saved_tensor_hooks(False))) and is_allowed(*operands)


def takes_aggregation(
    relation: Relation, op: str, reduce: str, *operands: Any, finite: bool = False
) -> bool:
    """DGL sends the gradient of an empty row of a max or min to node 0, unless the result is made
    ``finite``. On the CPU, libxsmm also picks another tie, or on wide rows a wrong edge."""
    if reduce in ("sum", "mean"):
        return takes(relation, *operands, on_cpu=PLAIN_SUM_EDGES if op == "copy_lhs" else None)
    return takes(relation, *operands) and (
        (finite and op == "copy_lhs" and relation.device != _CPU)
        or not wants_gradient([t for t in operands if t is not None])
    )


def leaves_gather(relation: Relation, width: int, dtype: torch.dtype) -> bool:
    """Whether a user-defined function is faster with DGL's gather than with a lazy tensor."""
    work = relation.rows["e"] * width
    if relation.device == _CPU:
        is_small = work < LAZY_WORK or width < LAZY_WIDTH
    else:
        is_small = work < LAZY_WORK_ON_GPU
    return is_small and dtype in _EXACT and is_allowed()


def leave_wide_sum(relation: Relation, op: str, reduce: str, x: Tensor) -> None:
    """Our CPU kernel walks a row's edges once per 64 features, and DGL's once in all."""
    if (
        op == "copy_lhs"
        and reduce == "sum"
        and relation.rows["e"] >= _WIDE_DEGREE * relation.rows["v"]
        and relation.device == _CPU
        and is_allowed(x)
        and x.dtype == torch.float32
        and math.prod(x.shape[1:]) > _WIDE_FEATURES
    ):
        raise Bypassed("wide rows")


def note(where: str, relation: Relation) -> None:
    relation.bypassed_calls += 1
    reporting.fallback_calls[where, "small input"] += 1


def leave_all(relations: list[Relation], messages: list[Message]) -> None:
    """DGL's kernels for several edge types are right only if all have edges and like features."""
    if len({message.operator("none") for message in messages}) == 1 and all(
        relation.rows["e"] and takes(relation, *message.tensors)
        for relation, message in zip(relations, messages, strict=True)
    ):
        for relation in relations:
            relation.bypassed_calls += 1
        raise Bypassed("small input")
