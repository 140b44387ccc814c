"""Anyone's attention: a score, its softmax by destination, and the sum that it weights.

Each step stays lazy for as long as the attention kernels may still get all three.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy import algebra
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.backward import Outline, by_running
from adaptive_gnn.capture.lazy.compounds import Compound, Value, upcast_by_autocast
from adaptive_gnn.capture.lazy.message import End, Message, Term
from adaptive_gnn.device import devices, mode
from adaptive_gnn.graph import records
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import FLOATS, Operator, Softmax, accumulator
from adaptive_gnn.ir.reducers import SUM, Reducer
from adaptive_gnn.ops.attention import attend, draw_keep, separate

_MOST_REMEMBERED = 1024


class _Habits:
    """What became of earlier scores and weights, by layer and expression."""

    def __init__(self) -> None:
        self.is_fused: dict[Any, bool] = {}
        self.last_sum: Any = None
        """The latest that was computed at once, and its number of edges."""

    def note(self, key: Any, is_fused: bool) -> None:
        if len(self.is_fused) >= _MOST_REMEMBERED:
            self.forget()
        self.is_fused[key] = is_fused

    def expects(self, key: Any, at_first: bool) -> bool:
        """A checkpoint takes each call for the first, so that its two runs agree."""
        return at_first if mode.must_repeat() else self.is_fused.get(key, at_first)

    def forget(self) -> None:
        self.is_fused, self.last_sum = {}, None


_habits = _Habits()
records.dependants.add(_habits)


def _may_wait(like: Message) -> bool:
    return (
        like.terms[0].tensor.device.type == devices.KERNEL_DEVICE
        and like.axis == 0
        and like.copies != "never"  # whose fused form is that of a whole layer
        and not mode.is_deterministic()
    )


@dataclass(eq=False)
class Score(Compound):
    """The sum of its one part over the last dimension."""

    def evaluate(self) -> Tensor:
        return self.like.sum_to((*self.like.features[:-1], 1), self.dtype).view(self.shape)


def score(tensor: Tensor, message: Message, dtype: torch.dtype, keepdim: bool) -> Tensor | None:
    """``tensor.sum(-1)`` as a lazy tensor, if it may become a score.

    Outside a layer only once a softmax has followed it: a sum may be kept, and is smaller than
    its terms.
    """
    key, whole = (message.layer, message.expr), message.shape
    if not (_may_wait(message) and _habits.expects(key, message.strict)):
        _habits.last_sum = key, whole[0]
        return None
    return as_score(tensor, message, dtype, keepdim)


def as_score(tensor: Tensor, message: Message, dtype: torch.dtype, keepdim: bool) -> Tensor:
    whole = message.shape
    value = Score([message], (*whole[:-1], *[1] * keepdim), dtype)

    def pull_back(grad: Tensor, _: Any, terms: Tensor) -> list[Tensor]:
        return [grad.reshape(*whole[:-1], 1).to(terms.dtype).expand(whole)]

    return lazy.rewritten(value, [tensor], pull_back, reads_values=False)


@dataclass(eq=False)
class Weights(Compound):
    """The softmax of its first part, or of that part's sum over the last dimension."""

    key: Any
    dst: End
    options: Softmax
    """Without the score."""
    keep: Tensor | None = None
    """``[edges, heads]``, after dropout."""

    def weights(self) -> Tensor:
        scores, softmax = self.parts[0], self.options
        _habits.note(self.key, False)  # or each backward would have to find them again
        if softmax.dot:
            heads = (*scores.features[:-1], 1)
            scores = scores.holding(scores.sum_to(heads, accumulator(self.dtype)), 0)
        out = scores.softmax(self.dst, self.dtype, softmax.masked_rows_are_zero)
        return out if self.keep is None else out * self.keep.view(out.shape) * softmax.boost

    def evaluate(self) -> Tensor:
        return self.weights().view(self.shape)


def note_softmax(tensor: Tensor) -> None:
    """Of a plain tensor, which may come from the latest sum."""
    if (last := _habits.last_sum) is not None and last[1] == len(tensor):
        _habits.note(last[0], True)


def softmax(
    tensor: Any, dst: End, masked_rows_are_zero: bool, dtype: torch.dtype | None = None
) -> Tensor | None:
    """That of a tensor with its edges first, as a lazy tensor, if it may weight a sum."""
    if (value := lazy.held(tensor)) is None:
        note_softmax(tensor)
    if not isinstance(value, Message | Score) or not value.reaches(dst):
        return None
    like, is_dot, dtype = value.like, type(value) is Score, dtype or upcast_by_autocast(value)
    key = (like.layer, like.expr, "softmax")
    if not (_may_wait(like) and _habits.expects(key, True)):
        return None
    options = Softmax((), is_dot, masked_rows_are_zero=masked_rows_are_zero)
    weights, rules = Weights([like], value.shape, dtype, key, dst, options), like.reading(())

    def stock(scores: Tensor) -> Tensor:
        return rules.holding(scores, 0).softmax(dst, dtype, masked_rows_are_zero)

    return lazy.rewritten(weights, [tensor], by_running(stock))


def dropped(tensor: Tensor, weights: Weights, probability: float) -> Tensor:
    (count, *heads), device = weights.shape, weights.terms[0].tensor.device
    keep = draw_keep(count, prod(heads), probability, weights.dtype, device)
    value = weights.but(keep=keep, options=weights.options._replace(dropout=probability))
    assert keep is not None
    mask, boost = keep.view(weights.shape), value.options.boost
    return lazy.rewritten(value, [tensor], lambda grad, *_: [grad * mask * boost], False)


@dataclass(eq=False)
class Weighted(Weights):
    """The product of the weights and its second part, which has a dimension more than they."""

    of_weights: torch.dtype = torch.float32

    is_wide = is_reducible = True

    def _product(self) -> Message:
        values, weights = self.parts[1], self.but(dtype=self.of_weights).weights()
        both, factor, _ = algebra.side_by_side(
            values, values.holding(weights.view(*values.shape[:-1], 1), 0)
        )
        return both._replace(expr=("mul", both.expr, factor), shape=self.shape, dtype=self.dtype)

    def flattened(self) -> Message:
        product = self._product()
        origin = self.origin and self.origin._replace(outline=Outline.of(product))
        return product.reading(product.terms, origin)

    def evaluate(self) -> Tensor:
        return self._product().evaluate()

    def _reduced(self, dst: End, reduce: Reducer, ties: str) -> Tensor:
        scores, values = self.parts
        heads, depth = grid = prod(values.features[:-1]), values.features[-1]
        is_dot = self.options.dot and scores.features == values.features
        if reduce is not SUM or dst != self.dst or not _has_kernels(self, dst):
            return self._product().aggregate(dst, reduce, ties)
        if self.options.dot and not is_dot:
            total = scores.sum_to((*scores.features[:-1], 1), accumulator(self.dtype))
            scores = scores.holding(total, 0)
        both, score, places = algebra.side_by_side(values, scores)
        terms = [
            _on_grid(term, values.features, grid)
            if is_dot or place not in places
            else _per_head(term, scores.features, heads)
            for place, term in enumerate(both.terms)
        ]
        both = both._replace(terms=tuple(terms), features=grid, dtype=self.dtype)
        op = _attention(both.operator(dst, SUM), self.options._replace(score=score, dot=is_dot))
        operands = separate([term.tensor for term in terms])
        out = attend(op, both.graph(dst), operands, both.constants, self.keep, flat=True)
        return out if self.shape[1:] == (heads * depth,) else out.view(-1, *self.shape[1:])


@lru_cache(maxsize=1024)
def _attention(op: Operator, softmax: Softmax) -> Operator:
    return op.but(softmax=softmax)


def _has_kernels(value: Weighted, dst: End) -> bool:
    """They know two ends, and operands of floats that are no wider than the result's sums."""
    widest = accumulator(value.dtype).itemsize
    return len({*value.ends, dst}) <= 2 and all(
        tensor.dtype in FLOATS and tensor.itemsize <= widest for tensor in value.tensors()
    )


def _on_grid(term: Term, features: tuple[int, ...], grid: tuple[int, int]) -> Term:
    """With the features ``[heads, depth]`` or ``[heads, 1]``."""
    tensor = term.tensor
    if tensor.shape[1:] != grid:
        tensor = align(tensor, len(features))
        depth = tensor.shape[-1]
        tensor = tensor.expand(-1, *features[:-1], depth).reshape(len(tensor), grid[0], depth)
    return Term(tensor, term.source, None)


def _per_head(term: Term, features: tuple[int, ...], heads: int) -> Term:
    tensor = align(term.tensor, len(features)).expand(-1, *features)
    return Term(tensor.reshape(len(tensor), heads, 1), term.source, None)


def _weighted(weights: Weights, values: Message, dtype: torch.dtype) -> Weighted:
    fields = (weights.key, weights.dst, weights.options, weights.keep)
    own = weights.of_weights if isinstance(weights, Weighted) else weights.dtype
    return Weighted([weights.parts[0], values], values.shape, dtype, *fields, own)


def combined(name: str, value: Value, other: Any, is_first: bool) -> Value | None:
    """``value <name> other`` or the reverse, where that is still on the way to an attention.

    ``other`` is a message, a plain tensor or a number.
    """
    if isinstance(value, Score):
        is_factor = name == "mul" or (name == "div" and is_first)
        return _scaled(name, value, other) if is_factor else None
    if not isinstance(value, Weights) or name != "mul":
        return None
    if isinstance(value, Weighted):
        is_aligned = value.parts[1].shape == value.shape
        values = algebra.combined(name, value.parts[1], other) if is_aligned else None
        if values is None or values.shape != value.shape:
            return None
        return _weighted(value, values, torch.promote_types(value.dtype, values.dtype))
    if not (type(other) is Message and other.axis == 0 and other.is_aligned and other.features):
        return None
    if value.shape != (*other.shape[:-1], 1) or other.shape[-1] == 1:
        return None
    if other.terms[0].tensor.device != value.terms[0].tensor.device or not other.reaches(value.dst):
        return None
    return _weighted(value, other, torch.promote_types(value.dtype, other.dtype))


def _scaled(name: str, value: Score, factor: Any) -> Score | None:
    """A factor that is the same for all of a head joins the sum."""
    terms, dtype = value.like, value.dtype
    if not isinstance(factor, int | float):
        stand_in = terms._replace(shape=value.shape, dtype=dtype)
        factor = factor if type(factor) is Message else algebra.lifted(factor, stand_in)
        if factor is None or factor.axis or len(factor.shape) != len(value.shape):
            return None
        if factor.shape != value.shape and factor.width > 1:
            return None
        heads = terms.features[:-1] if factor.width > 1 else [1] * (len(terms.features) - 1)
        dtype = torch.promote_types(dtype, factor.dtype)
        factor = algebra.reshaped(factor, (value.shape[0], *heads, 1))
        if factor is None or not factor.is_aligned:
            return None
    scaled = algebra.combined(name, terms, factor)
    return scaled and Score([scaled], value.shape, dtype)
