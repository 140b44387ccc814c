"""Finds anyone's attention in a recorded program: a score, its softmax, and the sum it weights."""

from __future__ import annotations

from typing import Any

from torch.fx import Node

from adaptive_gnn.capture.fx_graph import example, read, same, same_shape
from adaptive_gnn.capture.fx_indices import Indexing, reshapes
from adaptive_gnn.capture.fx_reader import (
    End,
    Reader,
    arithmetic,
    call_of,
    einsum_of,
    factors_of,
    operands_of,
)
from adaptive_gnn.capture.lazy import algebra, calls
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.ir.operator import accumulator

Found = tuple[tuple[Any, ...], list[Node]]
"""The arguments of ``fx_calls.attend``, and the operations that it stands for."""


def _dropout(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Any:
    is_known = calls.is_number(p) and type(training) is bool and inplace is False
    return (input, float(p) * training) if is_known and 0 <= p < 1 else None


def _weights_and_values(product: Node) -> list[tuple[Node, Node]]:
    """The ways to read it as a number for each edge and head, times a row."""
    if found := einsum_of(product):
        left, right, result, a, b = found
        pairs = [(a, b)] * (left == right[:-1] and result == right)
        pairs += [(b, a)] * (right == left[:-1] and result == left)
        shape = example(product).shape[:-1]
    else:
        factors: Any = product.args if arithmetic(product) == "mul" else ()
        pairs = [factors, factors[::-1]] * (sum(isinstance(f, Node) for f in factors) == 2)
        shape = (*example(product).shape[:-1], 1)
    return [
        (weights, values)
        for weights, values in pairs
        if same_shape(getattr(example(weights), "shape", ()), shape)
        and same_shape(getattr(example(values), "shape", ()), example(product).shape)
    ]


class _Attention:
    def __init__(self, indexing: Indexing, sink: Node, dst: End, product: Node) -> None:
        self._indexing, self._sink, self._dst = indexing, sink, dst
        self._like, self._passed = example(product), [product]
        self._reader = Reader(indexing, sink, dst.by.length, -self._like.dim())

    def _passes(self, node: Node) -> bool:
        """Whether it can be left out, which is then noted."""
        recording = self._indexing.recording
        self._passed.append(node)
        return len(recording.readers(node)) == 1 and recording.share_modes(node, self._sink)

    def _softmax(self, node: Any) -> tuple[Node, float] | None:
        """The scores, and the probability with which a weight is dropped."""
        dropout = 0.0
        while self._passes(node):
            if (mark := self._indexing.marks.get(node)) is not None:
                value = example(node)
                is_alike = mark.kind == "softmax" and mark.axis in (0, -value.dim())
                if not is_alike or self._indexing.index(mark.by, value) != self._dst.by:
                    return None
                self._passed += mark.stock
                return mark.src, dropout
            if not dropout and (found := read(node, {"dropout": _dropout})):
                node, dropout = found
            elif reshapes(node):
                node = node.args[0]
            else:
                break
        return None

    def _dot(self, node: Any) -> Message | None:
        """The terms of a sum over each head, times any numbers that scale it."""
        if not isinstance(node, Node) or not self._passes(node):
            return None
        name, args = arithmetic(node), node.args
        if name in ("mul", "div"):
            inner, factor = args[::-1] if name == "mul" and calls.is_number(args[0]) else args
            terms = self._dot(inner) if calls.is_number(factor) else None
            return terms and algebra.combined(name, terms, factor)
        if reshapes(node):
            return self._dot(args[0])
        factors = factors_of(node)
        if not factors or not same_shape(example(factors[0]).shape, self._like.shape):
            return None
        terms = self._reader.product(factors, node)
        return terms if terms and terms.ends else None

    def _per_head(self, scores: Node, softmax: Node) -> Message | None:
        like = example(scores)
        reader = Reader(self._indexing, self._sink, self._dst.by.length, -like.dim())
        message = reader.any(scores, softmax)
        self._passed += reader.passed
        return message

    def call(self, weights: Node, values: Node, like: Any, rows: Any) -> Found | None:
        heads = self._like.shape[:-1]
        if not (found := self._softmax(weights)) or not (value := self._reader.lazy(values)):
            return None
        scores, dropout = found
        if not any(same_shape(example(scores).shape, shape) for shape in (heads, (*heads, 1))):
            return None
        softmax = next(node for node in self._passed if node in self._indexing.marks)
        dot = self._dot(scores)
        if (score := dot or self._per_head(scores, softmax)) is None:
            return None
        both, expr, places = algebra.side_by_side(value, score)
        operands, widest = operands_of(both), accumulator(self._like.dtype).itemsize
        first = operands[0][0]
        depth = (first.features or example(first.node).shape or (1,))[-1]
        if len({*both.ends, self._dst}) != 2 or not same(depth, self._like.shape[-1]):
            return None
        if any(operand.dtype.itemsize > widest for operand, _ in operands):
            return None
        axis = -self._like.dim()
        if not self._indexing.repays(self._dst.by, rows, self._like, axis, if_new=True):
            return None
        call = call_of(self._indexing, both, self._dst, axis)
        per_head = (() if dot else places, example(scores).dim())
        return (*call, like, repr(expr), *per_head, dropout), [*self._passed, *self._reader.passed]


def find(
    indexing: Indexing, sink: Node, dst: End, product: Node, like: Any, rows: Any
) -> Found | None:
    """``sink`` is the sum of ``product`` onto so many ``rows``, with the shape of ``like``."""
    if example(product).dim() in (2, 3) and indexing.recording.share_modes(product, sink):
        for weights, values in _weights_and_values(product):
            if found := _Attention(indexing, sink, dst, product).call(weights, values, like, rows):
                return found
    return None
