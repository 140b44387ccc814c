"""DGL's message functions as operators."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from dgl import DGLError
from torch import Tensor

from adaptive_gnn.capture.lazy import message as lazy
from adaptive_gnn.ir.expression import ZERO, load
from adaptive_gnn.ir.operator import Operand, Operator, Shape, describe
from adaptive_gnn.ops.autograd import Constants, Gradients, wants_gradient
from adaptive_gnn_dgl import operands
from adaptive_gnn_dgl.relations import Relation

_BINARY = ("add", "sub", "mul", "div", "dot")


class Message(NamedTuple):
    op: str
    """``copy``, ``add``, ``sub``, ``mul`` or ``dot``."""
    tensors: tuple[Tensor, ...]
    sides: str

    def operator(self, reduce: str, ties: str = "none") -> Operator:
        traits = tuple([(tensor.shape[1:], tensor.dtype) for tensor in self.tensors])
        return _operator(self.op, self.sides, traits, reduce, ties)

    @property
    def constants(self) -> Constants:
        return ()

    @staticmethod
    def gradients(op: Operator, index: torch.dtype) -> Gradients:
        return op.gradients(index)


class Chain(NamedTuple):
    """What a user-defined function returned, in the form of a :class:`Message`."""

    per_edge: Operator
    tensors: tuple[Tensor, ...]
    constants: Constants

    @classmethod
    def of(cls, message: lazy.Message, dst: lazy.End, reduce: str, index: torch.dtype) -> Chain:
        """For a max or min onto ``dst``."""
        tensors = message.tensors()
        if wants_gradient(tensors):
            gradients = cls.gradients(message.operator(dst, reduce, "first"), index)
            tensors = message.safe_until_backward(gradients).tensors()
        return cls(message.operator(dst), tuple(tensors), message.constants)

    @property
    def sides(self) -> str:
        return "".join([operand.side for operand in self.per_edge.operands])

    def operator(self, reduce: str, ties: str = "none") -> Operator:
        op = self.per_edge
        return describe(op.expr, op.operands, op.shape, "v", reduce, op.shape, op.dtype, ties)

    @staticmethod
    @lru_cache(maxsize=1024)
    def gradients(op: Operator, index: torch.dtype) -> Gradients:
        """Autograd takes an edge that lost through the function too, where 0 * inf is NaN."""
        count, result = len(op.operands), Operand("v", op.shape, op.dtype)
        seed = ("select", ("picked", count + 1), load(count), ZERO)
        extras = (result, result._replace(dtype=index))
        return tuple(op.pull_back(slot, seed, extras) for slot in range(count))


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


@lru_cache(maxsize=1024)
def _operator(
    op: str, sides: str, traits: tuple[tuple[Shape, torch.dtype], ...], reduce: str, ties: str
) -> Operator:
    inputs = tuple(
        Operand(side, tuple(shape), dtype)
        for side, (shape, dtype) in zip(sides, traits, strict=True)
    )
    left, right = inputs[0].shape, inputs[-1].shape
    if op == "dot" and (left[-1:] or (1,)) != (right[-1:] or (1,)):
        raise DGLError(f"dot needs equal last dimensions, got features {left} and {right}")
    try:
        shape = tuple(torch.broadcast_shapes(left, right))
    except (RuntimeError, ValueError):
        raise DGLError(f"the feature shapes {left} and {right} do not broadcast") from None
    expr = load(0) if op == "copy" else ("mul" if op == "dot" else op, load(0), load(1))
    out_shape = (*shape[:-1], 1) if op == "dot" and shape else shape
    target = "e" if reduce == "none" else "v"
    return describe(expr, inputs, shape, target, reduce, out_shape, inputs[0].dtype, ties)
