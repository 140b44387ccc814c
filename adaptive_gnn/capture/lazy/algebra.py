"""Element-wise arithmetic on messages. Each function returns None for what it cannot express."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import zip_longest
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.calls import Step
from adaptive_gnn.capture.lazy.message import Message, Term, distinct, term
from adaptive_gnn.ir.expression import load, renumbered, rounded
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES, Shape, accumulator
from cupy_kernels.computation import LEAVES, Expr

_MAX_TERMS = 6
_MAX_NODES = 96


@lru_cache(maxsize=1024)
def _tree_size(expr: Expr) -> int:
    return 1 if expr[0] in LEAVES else 1 + sum(map(_tree_size, expr[1:]))


@lru_cache(maxsize=1024)
def _broadcast(a: Shape, b: Shape) -> Shape | None:
    pairs = list(zip_longest(reversed(a), reversed(b), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in reversed(pairs))


def mapped(message: Message, function: Callable[..., Expr], *constants: float) -> Message | None:
    """``function(expr, *constants)``. Constants stay outside the kernel, so they may vary."""
    first = len(message.constants)
    expr = function(message.expr, *[("const", first + i) for i in range(len(constants))])
    if _tree_size(expr) > _MAX_NODES:
        return None
    # New objects, or numbers that are one by chance would merge, and so change the kernel.
    own = tuple([constant * 1.0 for constant in constants])
    step = None
    if message.origin is not None:
        operands = ((message, tuple(range(len(message.terms)))),)
        step = (lambda operand: mapped(operand, function, *constants), operands)
    return message._replace(expr=expr, constants=message.constants + own, origin=None, step=step)


def reshaped(message: Message, shape: Shape) -> Message | None:
    if message.axis != 0 or not shape or shape[0] != message.shape[0] or 0 in shape[1:]:
        return None
    features, width = shape[1:], message.width
    widths = [prod(t.tensor.shape[1:]) for t in message.terms]
    if any(w not in (1, width) for w in widths):
        return message._replace(shape=shape)
    terms = tuple(
        Term(t.reshape(t.shape[0], *(features if w == width else ())), source, version)
        for (t, source, version), w in zip(message.terms, widths, strict=True)
    )
    # Reshaping may copy, which hides the version that was recorded.
    message.tensors()
    terms = tuple(t if t.version is None else t._replace(version=t.tensor._version) for t in terms)
    return message._replace(terms=terms, features=features, shape=shape)


def _lifted(tensor: Any, like: Message) -> Message | None:
    """A plain tensor as a message over the same edges."""
    rank, axis = len(like.shape), like.axis
    if (
        type(tensor) not in PLAIN_TYPES
        or tensor.layout is not torch.strided
        or tensor.dim() > rank
        or tensor.is_complex()
        or tensor.device != like.terms[0].tensor.device
    ):
        return None
    dtype = tensor.dtype
    if dtype not in FLOATS or tensor.dim() == 0:  # neither widens the result
        dtype, tensor = like.dtype, tensor.to(accumulator(like.dtype))
    if tensor.dim() < rank:
        tensor = tensor.view(*[1] * (rank - tensor.dim()), *tensor.shape)
    count = like.shape[axis]
    if tensor.shape[axis] not in (count, 1):
        return None
    rows = tensor.movedim(axis, 0) if axis else tensor
    features = tuple(rows.shape[1:])
    shape = (*features[:axis], count, *features[axis:])
    terms = (term(rows, "e" if rows.shape[0] == count else "g", like.copies == "always"),)
    policy = (like.layer, like.copies, like.strict, like.is_shown, like.began)
    return Message(load(0), terms, (), (), features, shape, axis, dtype, *policy)


def _merged(
    first: tuple[Any, ...], second: tuple[Any, ...]
) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Both, with an object that is in each only once, and the new positions of the ``second``.

    So a value that is used twice is one subtree, and its operands get one gradient each.
    """
    places = {id(item): place for place, item in enumerate(first)}
    positions = []
    for item in second:
        positions.append(places.get(id(item), len(first)))
        if id(item) not in places:
            first += (item,)
    return first, tuple(positions)


def _joined(build: Callable[[Expr, Expr], Expr], a: Message, b: Message) -> Message | None:
    if len(a.shape) != len(b.shape) or a.axis != b.axis or a.shape[a.axis] != b.shape[b.axis]:
        return None
    shape = _broadcast(a.shape, b.shape) if a.shape != b.shape else a.shape
    (terms, slots), ends = _merged(a.terms, b.terms), distinct(a.ends + b.ends)
    if shape is None or len(terms) > _MAX_TERMS or len(ends) > 2:
        return None
    if a.terms[0].tensor.device != b.terms[0].tensor.device:
        return None
    features = shape[: a.axis] + shape[a.axis + 1 :]
    if a.features != a.visible_features or b.features != b.visible_features:
        # A reshape that the terms could not follow: only a scalar per edge still lines up.
        if min(a.width, b.width) != 1:
            return None
        features = (a if b.width == 1 else b).features
        terms = tuple(
            t._replace(tensor=t.tensor.view(-1)) if prod(t.tensor.shape[1:]) == 1 else t
            for t in terms
        )
    constants, numbers = _merged(a.constants, b.constants)
    expr = build(a.expr, renumbered(b.expr, slots, numbers))
    if _tree_size(expr) > _MAX_NODES:
        return None
    dtype = a.dtype if a.dtype == b.dtype else torch.promote_types(a.dtype, b.dtype)
    # The more careful way to copy.
    policy = (
        a.layer,
        min(a.copies, b.copies),
        a.strict,
        a.is_shown or b.is_shown,
        max(a.began, b.began),
    )
    step = None
    if a.origin is not None or b.origin is not None:
        step = (partial(_joined, build), ((a, tuple(range(len(a.terms)))), (b, slots)))
    return Message(
        expr, terms, constants, ends, features, shape, a.axis, dtype, *policy, None, step
    )


def combined(name: str, a: Any, b: Any) -> Message | None:
    """``a <name> b``, where one is a message and the other a message, a tensor or a number."""
    message, other = (a, b) if type(a) is Message else (b, a)
    if isinstance(other, int | float):
        if message is a:
            return mapped(message, lambda x, number: (name, x, number), float(other))
        return mapped(message, lambda x, number: (name, number, x), float(other))
    pair = _messages(a, b)
    return _joined(lambda x, y: (name, x, y), *pair) if pair else None


def _messages(a: Any, b: Any) -> tuple[Message, Message] | None:
    if isinstance(a, Tensor):
        a = _lifted(a, b)
    elif isinstance(b, Tensor):
        b = _lifted(b, a)
    return (a, b) if type(a) is Message and type(b) is Message else None


def stepped(step: Step, *operands: Any) -> Message | None:
    """A function of one message, or of a message and a message or a tensor."""
    messages: tuple[Message, ...] | None = operands if len(operands) == 1 else _messages(*operands)
    if messages is None:
        return None
    if step.compares:
        messages = tuple([m._replace(expr=rounded(m.expr, m.dtype)) for m in messages])
    if len(messages) == 2:
        return _joined(step.build, *messages)
    constants = step.constants_for(messages[0].dtype)
    return None if constants is None else mapped(messages[0], step.build, *constants)
