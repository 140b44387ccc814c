"""A value per edge that has not been computed: an expression and the tensors that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.records import Known
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import COPY, PRODUCT, Operand, Operator, Shape, Softmax, describe
from adaptive_gnn.ir.reducers import NONE, SUM, Reducer
from adaptive_gnn.ops import autograd, softmax_sum
from adaptive_gnn.ops.softmax import softmax, stages
from adaptive_gnn.reporting import Unsupported
from cupy_kernels.computation import Expr

if TYPE_CHECKING:
    from adaptive_gnn.capture.lazy.backward import Origin

End = tuple[Known, int]
"""One end of the edges: its ids, and the number of nodes that they choose from."""

MOST_ENDS = 3
_PRODUCTS = (PRODUCT, ("mul", load(1), load(0)))
Step = tuple[Callable[..., "Message | None"], tuple[tuple["Message", tuple[int, ...]], ...]]
"""A function of messages, and those, each with the places of its terms among the result's."""


class Term(NamedTuple):
    tensor: Tensor
    """With its rows first."""
    source: End | str
    """The end that gathers its rows; ``e`` for a row per edge, ``g`` for one row."""
    version: int | None
    """Of a tensor that others can edit; None for a private copy."""


def term(tensor: Tensor, source: End | str, is_copied: bool) -> Term:
    """An operand of a message. Stock code reads a tensor at once, and a copy keeps that value."""
    # What inference mode has made cannot be saved for backward, but a copy can.
    if is_copied or (tensor.is_inference() and torch.is_grad_enabled()):
        return Term(tensor.clone(memory_format=torch.contiguous_format), source, None)
    if tensor.requires_grad and not torch.is_grad_enabled():
        tensor = tensor.detach()
    return Term(tensor, source, None if tensor.is_inference() else tensor._version)


@lru_cache(maxsize=1024)
def _weighted(scores: Operator, values: Expr) -> Operator:
    return scores.but(expr=values, softmax=Softmax(scores.expr))


def _others(ends: tuple[End, ...], dst: End) -> list[End]:
    """The source and the third end, as far as there are any. The third has the fewer rows."""
    others = [end for end in ends if end != dst]
    return others[::-1] if len(others) == 2 and others[0][1] < others[1][1] else others


class Message(NamedTuple):
    expr: Expr
    terms: tuple[Term, ...]
    constants: tuple[float, ...]
    ends: tuple[End, ...]
    """The distinct ends among the terms: at most ``MOST_ENDS``."""
    features: Shape
    """What the terms broadcast to."""
    shape: Shape
    """As the user sees it: the features, perhaps reshaped, with the edges at ``axis``."""
    axis: int
    dtype: torch.dtype
    layer: str
    copies: str
    """When terms are copied against later edits: ``always``, ``for backward`` or ``never``."""
    strict: bool = True
    """Whether strict mode forbids building the values."""
    is_shown: bool = True
    """Whether users' code may get hold of its lazy tensors, and ask for their gradients."""
    began: int = 0
    """The number that autograd was to give its next node, at the gather."""
    home: End | None = None
    """Any end of these edges, for a message that gathers nothing."""
    origin: Origin | None = None
    """Set in the message of a lazy tensor that has a gradient and is shown."""
    step: Step | None = None
    """The last operation, if one of its operands has an origin."""

    @classmethod
    def of_rows(
        cls,
        tensor: Tensor,
        axis: int,
        end: End | None,
        layer: str,
        copies: str = "for backward",
        is_shown: bool = True,
    ) -> Message:
        """The rows that ``end`` gathers along ``axis``, or all rows as they are."""
        rows = tensor.movedim(axis, 0) if axis else tensor
        features = tuple(rows.shape[1:])
        count = end[0].ids.count if end else rows.shape[0]
        shape = (*features[:axis], count, *features[axis:])
        terms, ends = (term(rows, end or "e", copies == "always"),), (end,) if end else ()
        began = torch.autograd._get_sequence_nr() if copies == "for backward" else 0
        policy = (layer, copies, True, is_shown, began, end)
        return cls(COPY, terms, (), ends, features, shape, axis, rows.dtype, *policy)

    def reading(self, terms: tuple[Term, ...], origin: Origin | None = None) -> Message:
        """The same expression of other terms, with no last operation."""
        return tuple.__new__(Message, (self[0], terms, *self[2:-2], origin, None))

    def bare(self) -> Message:
        """With no origin and no last operation."""
        return self.reading(self.terms) if self.origin or self.step else self

    def holding(self, tensor: Tensor, axis: int, end: End | None = None) -> Message:
        """As :meth:`of_rows`, on the same edges, for a tensor that nobody else can edit."""
        rows = tensor.movedim(axis, 0) if axis else tensor
        features, ends = tuple(rows.shape[1:]), (end,) if end else ()
        shape = (*features[:axis], self.shape[self.axis], *features[axis:])
        terms = (Term(rows, end or "e", None),)
        return Message(COPY, terms, (), ends, features, shape, axis, rows.dtype, *self.rules)

    @property
    def rules(self) -> tuple[Any, ...]:
        """The fields from ``layer`` to ``home``, which what is derived from it inherits."""
        return self[8:-2]

    @property
    def is_wide(self) -> bool:
        """Whether to build it for unknown code counts as a fallback."""
        return self.width > 1

    @property
    def is_reducible(self) -> bool:
        return True

    @property
    def like(self) -> Message:
        return self

    @property
    def last_end(self) -> End:
        end = self.ends[-1] if self.ends else self.home
        assert end is not None
        return end

    @property
    def is_aligned(self) -> bool:
        """Whether the terms have followed every reshape."""
        return self.features == (self.visible_features if self.axis else self.shape[1:])

    @property
    def visible_features(self) -> Shape:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    @property
    def width(self) -> int:
        return prod(self.features)

    def reaches(self, dst: End) -> bool:
        """Whether the terms and ``dst`` together have no more ends than a graph can."""
        return len(self.ends) < MOST_ENDS or dst in self.ends

    def graph(self, dst: End) -> Graph:
        known, rows = dst
        if not (others := _others(self.ends, dst)):
            return known.graph(None, 0, rows)
        graph = known.graph(*others[0], rows)
        if len(others) == 1:
            return graph
        third, size = others[1]
        third.visit()
        return graph.with_third(third.ids, size)

    def operator(
        self,
        dst: End,
        reduce: Reducer = NONE,
        ties: str = "none",
        out_shape: Shape | None = None,
        dtype: torch.dtype | None = None,
    ) -> Operator:
        sides: dict[End | str, str] = {"e": "e", "g": "g", dst: "v"}
        sides.update(zip(_others(self.ends, dst), "uw", strict=False))
        operands = tuple(
            [Operand(sides[source], tuple(t.shape[1:]), t.dtype) for t, source, _ in self.terms]
        )
        target, shape = "e" if reduce is NONE else "v", self.features
        out_shape = shape if out_shape is None else out_shape
        return describe(
            self.expr, operands, shape, target, reduce, out_shape, dtype or self.dtype, ties
        )

    def tensors(self) -> list[Tensor]:
        for tensor, _, version in self.terms:
            if version is not None and tensor._version != version:
                raise Unsupported(
                    f"{self.layer}: a tensor was edited in place while messages still had to "
                    "read it; edit a clone instead"
                )
        return [tensor for tensor, _, _ in self.terms]

    def _needs_copy(self, term: Term) -> bool:
        """Whether a caller could edit it before backward, and stock code would not mind."""
        if term.version is None:
            return False
        if term.source != "e":
            return True
        if self.expr is COPY or self.expr in _PRODUCTS:  # stock code saves the same tensor
            return False
        node = (term.tensor if term.tensor._base is None else term.tensor._base).grad_fn
        return node is None or node._sequence_nr() < self.began  # or the layer has just made it

    def safe_until_backward(self, gradients: autograd.Gradients | None) -> Message:
        """With copies of the terms that these gradients read, or of all. Stock backward reads
        gathered rows and intermediate results, so callers may edit their tensors before it."""
        if self.copies != "for backward":
            return self
        tensors, terms = self.tensors(), list(self.terms)
        if not autograd.wants_gradient(tensors):
            return self
        needed = None if gradients is None else autograd.needed_in_backward(gradients, tensors)
        for place, term in enumerate(terms):
            if (needed is None or place in needed) and self._needs_copy(term):
                terms[place] = Term(term.tensor.clone(), term.source, None)
        return self._replace(terms=tuple(terms))

    def private(self, copies: dict[int, Tensor] | None = None) -> Message:
        """With copies of all terms that a caller could edit, for a step that saves them.

        ``copies`` holds those that the same step has made, by the id of the original.
        """
        if self.copies != "for backward" or not torch.is_grad_enabled():
            return self
        copies, terms = {} if copies is None else copies, list(self.terms)
        for place, tensor in enumerate(self.tensors()):
            if terms[place].version is not None:
                if id(tensor) not in copies:
                    copies[id(tensor)] = tensor.clone(memory_format=torch.contiguous_format)
                terms[place] = Term(copies[id(tensor)], terms[place].source, None)
        return self._replace(terms=tuple(terms))

    def presented(self, rows: Tensor) -> Tensor:
        if not self.is_aligned:
            rows = rows.view(rows.shape[0], *self.visible_features)
        return rows.movedim(0, self.axis).contiguous() if self.axis else rows

    def _apply(self, op: Operator, dst: End, tensors: list[Tensor]) -> Tensor:
        graph = self.graph(dst)
        if (self.expr is not COPY or not op.reduce.is_linear) and autograd.wants_gradient(tensors):
            tensors = self.safe_until_backward(op.gradients(graph.index_dtype)).tensors()
        return autograd.apply(op, graph, tensors, self.constants)

    def evaluate(self) -> Tensor:
        dst = self.last_end
        return self.presented(self._apply(self.operator(dst), dst, self.tensors()))

    def sum_to(self, features: Shape, dtype: torch.dtype) -> Tensor:
        """The sum over the dimensions in which ``features`` has a 1, with the edges first."""
        if self.origin is not None:
            return self.origin.fuse(lambda same: same.sum_to(features, dtype), self, is_linear=True)
        dst = self.last_end
        op = self.operator(dst, out_shape=features, dtype=dtype)
        return self._apply(op, dst, self.tensors())

    def aggregate(self, dst: End, reduce: Reducer, ties: str = "none") -> Tensor:
        if self.origin is not None:
            again = partial(Message.aggregate, dst=dst, reduce=reduce, ties=ties)
            return self.origin.fuse(again, self, is_linear=reduce.is_linear)
        tensors = self.tensors()
        if not reduce.is_extreme or not autograd.wants_gradient(tensors):
            ties = "none"
        return self.presented(self._apply(self.operator(dst, reduce, ties), dst, tensors))

    def softmax_sum(self, values: Expr, dst: End, dtype: torch.dtype) -> Tensor:
        """Sums an expression over the same terms, weighted by the softmax of this message."""
        op, tensors = _weighted(self.operator(dst, SUM, dtype=dtype), values), self.tensors()
        if autograd.wants_gradient(tensors):
            tensors = self.safe_until_backward(softmax_sum.stages(op).gradients).tensors()
        out = softmax_sum.softmax_sum(op, self.graph(dst), tensors, self.constants)
        return self.presented(out)

    def softmax(self, dst: End, dtype: torch.dtype, masked_rows_are_zero: bool) -> Tensor:
        if self.origin is not None:
            options = (dst, dtype, masked_rows_are_zero)
            return self.origin.fuse(lambda same: same.softmax(*options), self, is_linear=False)
        op, tensors = self.operator(dst, dtype=dtype), self.tensors()
        if autograd.wants_gradient(tensors):
            tensors = self.safe_until_backward(stages(op).gradients).tensors()
        out = softmax(op, self.graph(dst), tensors, self.constants, masked_rows_are_zero)
        # Backward reads the result, which stock code lets the caller edit.
        return self.presented(out.clone() if out.requires_grad and self.copies != "never" else out)


def distinct(ends: Sequence[End]) -> tuple[End, ...]:
    return tuple(dict.fromkeys(ends))
