"""Leaves the first calls on a graph to DGL, which has less to prepare for a graph seen once.

A graph that keeps coming back takes our kernels, wide sums on the CPU apart.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.seams import Bypassed
from adaptive_gnn.device import mode
from adaptive_gnn.device.mode import saved_tensor_hooks
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.messages import Message
from adaptive_gnn_dgl.relations import Relation

_CPU = torch.device("cpu")
_EXACT = (torch.float32, torch.float64)


def is_allowed(*operands: Any) -> bool:
    """Whether DGL's kernels may take these operands.

    Not in half precision, where its sums stall, nor where every bit has to repeat. Nor in a
    replayed step: DGL may launch on a stream that is not being captured.
    """
    if mode.replayed_step():
        return False
    for operand in operands:
        if operand is not None and not (
            isinstance(operand, Tensor)
            and (operand.is_cpu or (HAS_CUDA and not torch.is_autocast_enabled("cuda")))
            and operand.dtype in _EXACT
            and operand.numel()
        ):
            return False
    return not (policy.serves_every_size() or mode.is_deterministic())


def takes(relation: Relation, *operands: Any, kind: str = "other") -> bool:
    """Whether the call is left to DGL. A checkpoint repeats it, so there no history counts."""
    is_new = not relation.is_converted and (
        not relation.usage.is_familiar or mode.is_capturing(relation.device_index)
    )
    if not (is_new or saved_tensor_hooks(False)):
        return False
    is_cpu = relation.device == _CPU
    if kind == "sum of copies" and relation.is_vouched_for and not is_cpu:
        return False  # we have nothing to prepare, and DGL has a format to build
    return (
        (is_cpu or HAS_CUDA)
        and policy.is_small_for_dgl(relation.rows["e"], kind if is_cpu else "gpu")
        and is_allowed(*operands)
    )


def takes_aggregation(
    relation: Relation, op: str, reduce: str, *operands: Any, finite: bool = False
) -> bool:
    """As :func:`takes`, where DGL's reduction is right.

    It sends the gradient of an empty row of a max or min to node 0, unless the result is made
    ``finite``. On the CPU, libxsmm also picks another tie, or on wide rows a wrong edge.
    """
    if reduce in ("sum", "mean"):
        return takes(relation, *operands, kind="sum of copies" if op == "copy_lhs" else "other")
    return takes(relation, *operands) and (
        (finite and op == "copy_lhs" and relation.device != _CPU)
        or not wants_gradient([t for t in operands if t is not None])
    )


def repays_deferring(relation: Relation, rows: int, width: int, dtype: torch.dtype) -> bool:
    """Whether a lazy tensor is faster than DGL's gather from such a table."""
    if not policy.repays_deferring(rows, relation.rows["e"], width, is_shown=True):
        return False
    is_small = policy.leaves_gather_to_dgl(relation.rows["e"], width, relation.device == _CPU)
    return not (is_small and dtype in _EXACT and is_allowed())


def takes_wide_sum(relation: Relation, width: int, x: Tensor) -> bool:
    return (
        policy.leaves_sum_to_dgl(relation.rows["e"], relation.rows["v"], width)
        and relation.device == _CPU
        and is_allowed(x)
        and x.dtype == torch.float32
    )


def leave_wide_sum(relation: Relation, op: str, reduce: str, x: Tensor) -> None:
    if (op, reduce) == ("copy_lhs", "sum") and takes_wide_sum(relation, math.prod(x.shape[1:]), x):
        raise Bypassed("wide rows")


def small_input(relation: Relation, where: str) -> Bypassed:
    """Counts a use of the graph, for a call that is left to DGL."""
    policy.note_use(relation.usage, where)
    return Bypassed("small input", where)


def leave_all(relations: list[Relation], messages: list[Message]) -> None:
    """Leaves a small call on several edge types to DGL.

    Its kernels are right only if all have edges and like features.
    """
    if len({message.operator(NONE) for message in messages}) == 1 and all(
        relation.rows["e"] and takes(relation, *message.tensors)
        for relation, message in zip(relations, messages, strict=True)
    ):
        for relation in relations:
            policy.note_use(relation.usage, "several types")
        raise Bypassed("small input")
