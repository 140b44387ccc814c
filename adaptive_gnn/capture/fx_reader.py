"""Reads a message back out of recorded operations, by the algebra of lazy tensors.

The program knows every shape, so these messages carry none.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import Node

from adaptive_gnn.capture import fx_calls
from adaptive_gnn.capture.fx_graph import (
    Recording,
    example,
    hint,
    is_features,
    name_of,
    read,
    same,
    same_shape,
)
from adaptive_gnn.capture.fx_indices import Index, Indexing, is_dense, reshapes
from adaptive_gnn.capture.lazy import algebra, calls
from adaptive_gnn.capture.lazy.message import Message, Term
from adaptive_gnn.capture.lazy.settling import settled
from adaptive_gnn.ir.operator import COPY, Shape
from adaptive_gnn.ops.conventions import setting_of
from adaptive_gnn.ops.custom import ends

_MAX_OPERANDS = 6
_ARITHMETIC: dict[Any, str] = {
    **{name: name for name in ("add", "sub", "mul", "div")},
    **{getattr(torch, name): name for name in ("add", "sub", "mul", "div")},
    **{getattr(operator, name): name for name in ("add", "sub", "mul")},
    operator.truediv: "div",
}
_CALLS = ("call_function", "call_method")
_CASTS = ("to", "float", "double", "half", "bfloat16")
_COPYING = ("cat", "concat", "linear", "matmul", "sum", "einsum", "clone")


class End(NamedTuple):
    by: Index
    size: int
    """The number of rows in the call that is being compiled."""
    rows: str
    """That in any call, spelled, since a symbolic number has no hash."""

    @classmethod
    def of(cls, by: Index, rows: Any) -> End:
        return cls(by, hint(rows) or 0, str(rows))


class Operand(NamedTuple):
    """Stands in a ``Term`` for its tensor, whose attributes it has."""

    node: Node
    reader: Node
    wraps: bool = False
    features: Shape = ()
    """What its rows are reshaped to, if anything."""

    def __getattr__(self, name: str) -> Any:
        return getattr(example(self.node), name)


def arithmetic(node: Any) -> str | None:
    is_binary = isinstance(node, Node) and node.op in _CALLS and len(node.args) == 2
    return _ARITHMETIC.get(node.target) if is_binary and not node.kwargs else None


def _call(node: Node) -> calls.Step | None:
    return calls.read(node.target, node.args, dict(node.kwargs)) if node.op in _CALLS else None


def _copies(node: Node) -> bool:
    return bool(arithmetic(node) or _call(node) or name_of(node) in _COPYING)


def _step(node: Node) -> calls.Step | None:
    """A function that is not in place, with the conventions of the compiler's back end."""
    step = _call(node)
    if step is None or not all(map(is_features, map(example, step.operands))):
        return None
    like, backend = example(step.operands[0]), InstructionTranslator.current_tx().output.compiler_fn
    by_inductor = getattr(backend, "_compiler_name", None) == "inductor"
    setting = setting_of(like.dtype, like.device, by_inductor)
    return settled(step, node.target, node.args, dict(node.kwargs), setting)


def _is_outer(node: Node, arguments: Sequence[Any]) -> bool:
    """Whether each of two operands is spread over the other's features, as a direction times a
    gate is. Reading them then takes less than storing the result."""
    values = [example(each) for each in (node, *arguments)]
    if len(values) != 3 or not all(is_features(v) and v.dim() == 3 for v in values):
        return False
    whole, *parts = [hint(value.numel()) for value in values]
    return whole is not None and all(part is not None and part < whole for part in parts)


def einsum_of(node: Any) -> tuple[str, str, str, Node, Node] | None:
    """The letters of two operands and of the result, and the operands."""
    found = read(node, {"einsum": lambda equation, a, b: (equation, a, b)})
    if not found or type(found[0]) is not str or not all(map(is_features, map(example, found[1:]))):
        return None
    inputs, arrow, result = found[0].replace(" ", "").partition("->")
    left, _, right = inputs.partition(",")
    is_simple = all(
        word.isalpha() and len(set(word)) == len(word) for word in (left, right, result)
    )
    return (left, right, result, found[1], found[2]) if arrow and is_simple else None


def factors_of(node: Any) -> list[Node]:
    """What a sum over the last dimension adds up: one value, or the product of two of one shape."""
    if found := einsum_of(node):
        left, right, result, a, b = found
        is_dot = left == right and result == left[:-1]
        return [a, b] if is_dot and same_shape(example(a).shape, example(b).shape) else []
    found = read(node, {"sum": lambda input, dim, keepdim=False: (input, dim)})
    if not found or not is_features(value := example(found[0])) or type(found[1]) is not int:
        return []
    return [found[0]] if value.dim() > 1 and found[1] in (-1, value.dim() - 1) else []


class Reader:
    """Of values with ``count`` edges at ``axis``, which are to be computed at ``sink``."""

    def __init__(self, indexing: Indexing, sink: Node, count: Any, axis: int) -> None:
        self._indexing, self._recording = indexing, indexing.recording
        self._sink, self._count, self._axis = sink, count, axis
        self._known: dict[Any, Message | None] = {}
        self.passed: list[Node] = []
        """The operations that a message may stand for."""

    def _leaf(self, node: Node, reader: Node, source: Any, **traits: Any) -> Message:
        value = example(node)
        operand: Any = Operand(node, reader, **traits)
        own: Any = (source,) if type(source) is End else ()
        return Message(
            COPY, (Term(operand, source, None),), (), own, (), (0,), 0, value.dtype, "", "never"
        )

    def _is_per_edge(self, value: Any) -> bool:
        return value.dim() >= -self._axis and same(value.shape[self._axis], self._count)

    def _gathered(self, node: Node, axis: int, features: Shape = ()) -> Message | None:
        """Several operations may read it, if none can edit it or watch its gradient."""
        gather, readers = self._indexing.gathers[node], self._recording.readers(node)
        if len(readers) > 1 and (self._recording.is_edited(node) or not all(map(_copies, readers))):
            return None
        is_end = gather.by in self._indexing.ends or (
            self._recording.is_input(gather.by.tensor) and is_dense(gather.rows, self._count)
        )
        if gather.axis != axis or not is_end or not self._recording.share_modes(node, self._sink):
            return None
        end = End.of(gather.by, gather.rows)
        return self._leaf(gather.table, node, end, wraps=gather.wraps, features=features)

    def _reshaped(self, node: Node) -> Message | None:
        """Gathered rows that are parted into heads."""
        rows: Any = node.args[0]
        (_, *features), before = example(node).shape, example(rows).shape
        if len(self._recording.readers(node)) > 1 or len(before) < 2:
            return None
        if len(features) + 1 != -self._axis or not same(before[0], self._count):
            return None
        sizes: Any = tuple(map(hint, features))
        if not all(sizes) or not same_shape(sizes, features):
            return None
        self.passed.append(rows)
        return self._gathered(rows, -len(before), sizes)

    def _unbuilt(self, node: Node) -> Message | None:
        if node in self._indexing.gathers:
            return self._gathered(node, self._axis)
        if reshapes(node) and node.args[0] in self._indexing.gathers:
            return self._reshaped(node)
        return self._derived(node)

    def _derived(self, node: Node) -> Message | None:
        name, step = arithmetic(node), _call(node)
        is_cast = name_of(node) in _CASTS and all(type(a) is torch.dtype for a in node.args[1:])
        if not (name or step or (is_cast and not node.kwargs)):
            return None
        arguments = node.args if name else step.operands if step else node.args[:1]
        if len(self._recording.readers(node)) > 1:
            return None
        if not (any(map(self.lazy, arguments)) or _is_outer(node, arguments)):
            return None
        values: list[Any] = [
            a if name and calls.is_number(a) else self.any(a, node) for a in arguments
        ]
        if any(value is None for value in values):
            return None
        if name:
            return algebra.combined(name, *values)
        if step:
            return (found := _step(node)) and algebra.stepped(found, *values)
        dtype = example(node).dtype  # kernels compute in float64 only for an operand that has it
        return (
            None
            if dtype.itemsize > 4 and values[0].dtype != dtype
            else algebra.cast(values[0], dtype)
        )

    def lazy(self, node: Any) -> Message | None:
        """The message of what comes of a gather or an outer product, and need not be built."""
        if not isinstance(node, Node) or not is_features(value := example(node)):
            return None
        if node not in self._known:
            message = None
            if self._is_per_edge(value) and self._recording.share_modes(node, self._sink):
                message = self._unbuilt(node)
            if message is None or len(message.terms) > _MAX_OPERANDS:
                self._known[node] = None
            else:
                self._known[node] = message._replace(dtype=value.dtype)
                self.passed.append(node)
        return self._known[node]

    def stored(self, node: Any, reader: Node) -> Message | None:
        """The message that reads a value as it is."""
        if not is_features(value := example(node)) or value.device != example(self._sink).device:
            return None
        key = (node, reader if self._recording.is_edited(node) else None)
        if key not in self._known:
            is_shared = value.dim() < -self._axis or same(value.shape[self._axis], 1)
            side = "e" if self._is_per_edge(value) else "g" if is_shared else None
            self._known[key] = self._leaf(node, reader, side) if side else None
        message = self._known[key]
        # A tensor without dimensions takes the type of the result.
        return (
            message._replace(dtype=example(reader).dtype)
            if message and not value.dim()
            else message
        )

    def any(self, node: Any, reader: Node) -> Message | None:
        return self.lazy(node) or self.stored(node, reader)

    def product(self, factors: list[Node], reader: Node) -> Message | None:
        found: list[Any] = [self.any(factor, reader) for factor in factors]
        if not all(found):
            return None
        return found[0] if len(found) == 1 else algebra.combined("mul", *found)


def operands_of(message: Message) -> list[tuple[Operand, Any]]:
    return [(term.tensor, term.source) for term in message.terms]  # type: ignore[misc]


def _as_read(recording: Recording, operand: Operand) -> Node:
    copy = recording.snapshot(operand.node, operand.reader)
    if not operand.features:
        return copy
    value = example(copy).new_empty((example(copy).shape[0], *operand.features))
    return recording.add(operand.reader, "reshape", (copy, (-1, *operand.features)), value)


def call_of(
    indexing: Indexing, message: Message, dst: Any, axis: int
) -> tuple[fx_calls.Program, list[Node], list[Node]]:
    """The message with ``dst`` as its side ``v``, its indices, and its operands as read."""
    operands, own = operands_of(message), list[Any](message.ends)
    others = sorted([end for end in own if end != dst], key=lambda end: -end.size)
    sides = {dst: "v", **dict(zip(others, "uw", strict=False))}
    ids = list(dict.fromkeys([end.by.tensor for end in sides]))
    wrapping = [source for operand, source in operands if operand.wraps]
    places = [
        ends.Place(side, ids.index(end.by.tensor), end.by.row, end in wrapping)
        for end, side in sides.items()
    ]
    letters = "".join(sides.get(source, source) for _, source in operands)
    program = (repr(message.expr), letters, message.constants, ends.spelled(places), axis)
    return program, ids, [_as_read(indexing.recording, operand) for operand, _ in operands]
