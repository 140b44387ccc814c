"""Reads an element-wise message back out of the operations that the compiler has recorded."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from adaptive_gnn.capture.lazy import calls
from adaptive_gnn.capture.lazy.settling import settled
from adaptive_gnn.ir.expression import load, rounded
from adaptive_gnn.ir.operator import FLOATS
from adaptive_gnn.ops.conventions import setting_of
from cupy_kernels.computation import Expr

_ARITHMETIC: dict[Any, str] = {
    **{name: name for name in ("add", "sub", "mul", "div")},
    **{getattr(torch, name): name for name in ("add", "sub", "mul", "div")},
    **{getattr(operator, name): name for name in ("add", "sub", "mul")},
    operator.truediv: "div",
}


def example(node: Any) -> Any:
    """The fake tensor that stands for a node's value."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def row_of(index: Any) -> tuple[Node, int] | None:
    """The ``edge_index`` and the row, for an index that is one and has not been edited."""
    if not isinstance(index, Node) or index.target is not operator.getitem:
        return None
    whole, row = index.args
    value = example(whole)
    if not isinstance(whole, Node) or type(row) is not int or row not in (0, 1):
        return None
    if not _is_plain(value) or value.dim() != 2 or not statically_known_true(value.shape[0] == 2):
        return None
    return None if value.is_inference() or value._version else (whole, row)


def is_edited(node: Node) -> bool:
    """Through any tensor that shares its memory: that of ``.data`` has its own version."""
    storage, values = example(node).untyped_storage(), map(example, node.graph.nodes)
    return any(
        value.untyped_storage() is storage and (value.is_inference() or value._version)
        for value in values
        if _is_plain(value)
    )


def _is_plain(value: Any) -> bool:
    return type(value) is torch._subclasses.FakeTensor and value.layout is torch.strided


def _is_for_inductor() -> bool:
    backend = InstructionTranslator.current_tx().output.compiler_fn
    return getattr(backend, "_compiler_name", None) == "inductor"


def _step(node: Node) -> calls.Step | None:
    """An element-wise operation that is not in place."""
    if node.op not in ("call_function", "call_method"):
        return None
    if name := _ARITHMETIC.get(node.target):
        is_plain = len(node.args) == 2 and not node.kwargs
        return calls.Step(lambda a, b: (name, a, b), node.args) if is_plain else None
    step = calls.read(node.target, node.args, dict(node.kwargs))
    if step is None:
        return None
    if not all(_is_plain(t) and t.dtype in FLOATS for t in map(example, step.operands)):
        return None
    like = example(step.operands[0])
    setting = setting_of(like.dtype, like.device, _is_for_inductor())
    step = settled(step, node.target, node.args, dict(node.kwargs), setting)
    constants = step and step.constants_for(like.dtype)
    return None if step is None or constants is None else step._replace(constants=constants)


def _reads_values(user: Node) -> bool:
    return user.target not in ("size", "dim", "numel")


class Message:
    """Builds up the expression of the messages ``root``, which are summed by a row of an index."""

    def __init__(self, root: Node, edge_index: Node, row: int) -> None:
        self.sides = ""
        self.operands: list[tuple[Node, Node]] = []
        """Each with the operation that reads it."""
        self.constants: list[float] = []
        self._edge_index, self._row, self._like = edge_index, row, example(root)
        self.expr = self._expression(root) if self._gathers(root) else None

    def _gathered_side(self, node: Node) -> str | None:
        if node.target not in ("index_select", torch.index_select) or len(node.args) != 3:
            return None
        _, dim, index = node.args
        found = row_of(index)
        if found is None or found[0] is not self._edge_index or dim not in (0, -self._like.dim()):
            return None
        return "v" if found[1] == self._row else "u"

    def _is_per_edge(self, value: Tensor) -> bool:
        like = self._like
        return value.dim() == like.dim() and statically_known_true(value.shape[0] == like.shape[0])

    def _is_features(self, value: Any) -> bool:
        return _is_plain(value) and value.dtype in FLOATS and value.device == self._like.device

    def _gathers(self, node: Any) -> bool:
        """Whether a value comes of a gather, and can be dropped since it has only one reader.

        Another reader might edit it, or watch its gradient.
        """
        if not self._is_features(value := example(node)) or not self._is_per_edge(value):
            return False
        if sum(map(_reads_values, node.users)) > 1:
            return False
        step = _step(node)
        return any(map(self._gathers, step.operands)) if step else bool(self._gathered_side(node))

    def _load(self, node: Any, reader: Node, side: str) -> Expr:
        self.sides += side
        self.operands.append((node, reader))
        return load(len(self.operands) - 1)

    def _argument(self, node: Any, reader: Node) -> Expr | None:
        if type(node) in (int, float):
            self.constants.append(float(node))
            return ("const", len(self.constants) - 1)
        if self._gathers(node):
            return self._expression(node)
        if not self._is_features(value := example(node)):
            return None
        if self._is_per_edge(value):
            return self._load(node, reader, "e")
        is_shared = value.dim() < self._like.dim() or statically_known_true(value.shape[0] == 1)
        return self._load(node, reader, "g") if is_shared else None

    def _expression(self, node: Node) -> Expr | None:
        if side := self._gathered_side(node):
            return self._load(node.args[0], node, side)
        step = _step(node)
        assert step is not None
        values = (*step.operands, *step.constants)
        arguments: list[Any] = [self._argument(value, node) for value in values]
        if None in arguments:
            return None
        if step.compares:
            for i, operand in enumerate(map(example, step.operands)):
                # A tensor without dimensions takes the type of the result.
                arguments[i] = rounded(
                    arguments[i], (operand if operand.dim() else example(node)).dtype
                )
        return step.build(*arguments)
