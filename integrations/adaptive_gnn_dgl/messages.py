"""DGL's message functions as operators."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from dgl import DGLError
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.capture.lazy import message as lazy
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.attention import Traits, traits_of
from adaptive_gnn.ir.operator import Operand, Operator, classic, describe
from adaptive_gnn.ir.reducers import MAX, MEAN, MIN, SUM, Reducer
from adaptive_gnn.ops import extremes
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn_dgl import operands
from adaptive_gnn_dgl.relations import Relation

REDUCERS = {reducer.name: reducer for reducer in (SUM, MEAN, MAX, MIN)}
_BINARY = ("add", "sub", "mul", "div", "dot")


@lru_cache(maxsize=1024)
def _operator(op: str, sides: str, traits: Traits, reduce: Reducer, ties: str) -> Operator:
    pairs = zip(sides, traits, strict=False)
    inputs = tuple(Operand(side, tuple(shape), dtype) for side, (shape, dtype) in pairs)
    left, right = inputs[0].shape, inputs[-1].shape
    if op == "dot" and (left[-1:] or (1,)) != (right[-1:] or (1,)):
        raise DGLError(f"dot needs equal last dimensions, got features {left} and {right}")
    try:
        return classic(op, inputs, reduce, inputs[0].dtype, ties)
    except ValueError:
        raise DGLError(f"the feature shapes {left} and {right} do not broadcast") from None


class Message(NamedTuple):
    op: str
    """``copy``, ``add``, ``sub``, ``mul`` or ``dot``."""
    tensors: tuple[Tensor, ...]
    sides: str

    def operator(self, reduce: Reducer, ties: str = "none") -> Operator:
        return _operator(self.op, self.sides, traits_of(self.tensors), reduce, ties)

    @property
    def constants(self) -> Constants:
        return ()


class Chain(NamedTuple):
    """What a user-defined function returned, in the form of a :class:`Message`."""

    per_edge: Operator
    tensors: tuple[Tensor, ...]
    constants: Constants

    @classmethod
    def of(cls, message: lazy.Message, dst: lazy.End, reduce: Reducer, index: torch.dtype) -> Chain:
        """For a max or min onto ``dst``."""
        tensors = message.tensors()
        if wants_gradient(tensors):
            gradients = message.operator(dst, reduce, "first").gradients(index, True)
            tensors = message.safe_until_backward(gradients).tensors()
        return cls(message.operator(dst), tuple(tensors), message.constants)

    @property
    def sides(self) -> str:
        return "".join([operand.side for operand in self.per_edge.operands])

    def operator(self, reduce: Reducer, ties: str = "none") -> Operator:
        op = self.per_edge
        return describe(op.expr, op.operands, op.shape, "v", reduce, op.shape, op.dtype, ties)


def extreme(
    message: Message | Chain, reduce: Reducer, graph: Graph, empty_rows: Tensor | None
) -> Tensor:
    """DGL's max or min; see :func:`adaptive_gnn.ops.extremes.extreme`."""
    op = message.operator(reduce, "first" if wants_gradient(message.tensors) else "none")
    call = (op, graph, message.tensors, message.constants, empty_rows)
    return extremes.extreme(*call, through_losers=type(message) is Chain)


def message_of(relation: Relation, op: str, lhs: Any, rhs: Any, sides: str) -> Message:
    """Checks the arguments of one of DGL's operators."""
    if op == "copy_lhs":
        return Message("copy", (operands.features(lhs, "lhs_data", relation, sides[0]),), sides[0])
    if op == "copy_rhs":
        return Message("copy", (operands.features(rhs, "rhs_data", relation, sides[1]),), sides[1])
    if op not in _BINARY:
        raise DGLError(f"op must be copy_lhs, copy_rhs or one of {', '.join(_BINARY)}, got {op!r}")
    if op == "div":  # as DGL rounds it, and with an integer divisor allowed
        op, rhs = "mul", 1.0 / operands.plain(rhs, "rhs_data")
    left = operands.features(lhs, "lhs_data", relation, sides[0])
    right = operands.features(rhs, "rhs_data", relation, sides[1])
    if left.dtype != right.dtype:
        raise DGLError(f"the operands must have one data type, got {left.dtype} and {right.dtype}")
    return Message(op, (left, right), sides)
