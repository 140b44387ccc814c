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
from adaptive_gnn.capture.lazy.message import MOST_ENDS, Message, Term, distinct, term
from adaptive_gnn.ir.expression import load, renumbered, rounded
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES, Shape, accumulator
from cupy_kernels.computation import LEAVES, Expr

_MAX_TERMS = 12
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


def is_widened(message: Message) -> bool:
    """Whether kernels compute it in float64 only for as long as that is its type."""
    return message.dtype is torch.float64 and all(t[0].itemsize < 8 for t in message.terms)


def cast(message: Message, dtype: torch.dtype) -> Message | None:
    if is_widened(message):
        return None
    result = mapped(message, lambda x: rounded(x, dtype, real_of(message)))
    return result and result._replace(dtype=dtype)


def real_of(message: Message) -> torch.dtype:
    """The type in which kernels compute it."""
    is_double = any(term.tensor.dtype is torch.float64 for term in message.terms)
    return torch.float64 if is_double else accumulator(message.dtype)


def as_compared(message: Message) -> Message:
    return message._replace(expr=rounded(message.expr, message.dtype, real_of(message)))


def reshaped(message: Message, shape: Shape) -> Message | None:
    """With the edges first. The terms follow if they all are whole rows, or numbers."""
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


def lifted(tensor: Any, like: Message) -> Message | None:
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
        dtype = like.dtype
        tensor = tensor if tensor.dtype is torch.bool else tensor.to(accumulator(dtype))
    if tensor.dim() < rank:
        tensor = tensor.view(*[1] * (rank - tensor.dim()), *tensor.shape)
    count = like.shape[axis]
    if tensor.shape[axis] not in (count, 1):
        return None
    rows = tensor.movedim(axis, 0) if axis else tensor
    features = tuple(rows.shape[1:])
    shape = (*features[:axis], count, *features[axis:])
    terms = (term(rows, "e" if rows.shape[0] == count else "g", like.copies == "always"),)
    return Message(load(0), terms, (), (), features, shape, axis, dtype, *like.rules)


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


def side_by_side(a: Message, b: Message) -> tuple[Message, Expr, tuple[int, ...]]:
    """``a`` with the terms, constants and ends of both; the expression of ``b`` over these; and
    the places of its terms."""
    (terms, slots), (constants, numbers) = _merged(a.terms, b.terms), _merged(a[2], b[2])
    both = Message._make((a.expr, terms, constants, distinct(a.ends + b.ends), *a[4:]))
    return both, renumbered(b.expr, slots, numbers), slots


def _padded(message: Message, rank: int) -> Message:
    ones = (1,) * (rank - len(message.shape))
    shape, features = ones + message.shape, ones + message.features
    return message._replace(shape=shape, features=features, axis=message.axis + len(ones))


def joined(build: Callable[..., Expr], *messages: Message) -> Message | None:
    """``build`` of their expressions, which broadcast."""
    given, rank = messages, max([len(message.shape) for message in messages])
    messages = tuple([m if len(m.shape) == rank else _padded(m, rank) for m in messages])
    both = first = messages[0]
    shape, axis, dtype, device = first.shape, first.axis, first.dtype, first.terms[0].tensor.device
    exprs, places = [first.expr], [tuple(range(len(first.terms)))]
    for other in messages[1:]:
        if other.axis != axis or other.shape[axis] != shape[axis]:
            return None
        wider = _broadcast(shape, other.shape) if shape != other.shape else shape
        if wider is None or other.terms[0].tensor.device != device:
            return None
        both, expr, slots = side_by_side(both, other)
        shape = wider
        dtype = dtype if dtype == other.dtype else torch.promote_types(dtype, other.dtype)
        exprs.append(expr)
        places.append(slots)
    terms, expr = both.terms, build(*exprs)
    if len(terms) > _MAX_TERMS or len(both.ends) > MOST_ENDS or _tree_size(expr) > _MAX_NODES:
        return None
    features = shape[:axis] + shape[axis + 1 :]
    if not all(message.is_aligned for message in messages):
        # A reshape that the terms could not follow: only a scalar per edge still lines up.
        wide = [message for message in messages if message.width != 1]
        if len({(message.features, message.shape) for message in wide}) > 1:
            return None
        features = (wide or messages)[0].features
        terms = tuple(
            t._replace(tensor=t.tensor.view(-1)) if prod(t.tensor.shape[1:]) == 1 else t
            for t in terms
        )
    layers, copies, strict, shown, began, homes = zip(*[m.rules for m in messages], strict=True)
    # The most careful way to copy.
    rules = (layers[0], min(copies), strict[0], any(shown), max(began), homes[0] or homes[-1])
    step = None
    if any(message.origin is not None for message in messages):
        step = (partial(joined, build), tuple(zip(given, places, strict=True)))
    fields = (expr, terms, both.constants, both.ends, features, shape, axis, dtype)
    return Message._make((*fields, *rules, None, step))


def combined(name: str, a: Any, b: Any) -> Message | None:
    """``a <name> b``, where one is a message and the other a message, a tensor or a number."""
    message, other = (a, b) if type(a) is Message else (b, a)
    if isinstance(other, int | float):
        if message is a:
            return mapped(message, lambda x, number: (name, x, number), float(other))
        return mapped(message, lambda x, number: (name, number, x), float(other))
    pair = _messages(a, b)
    return joined(lambda x, y: (name, x, y), *pair) if pair else None


def _messages(a: Any, b: Any) -> tuple[Message, Message] | None:
    if isinstance(a, Tensor):
        a = lifted(a, b)
    elif isinstance(b, Tensor):
        b = lifted(b, a)
    return (a, b) if type(a) is Message and type(b) is Message else None


def stepped(step: Step, *operands: Any) -> Message | None:
    """A function of one message, or of a message and a message or a tensor."""
    messages: tuple[Message, ...] | None = operands if len(operands) == 1 else _messages(*operands)
    if messages is None:
        return None
    if step.compares:
        messages = tuple(map(as_compared, messages))
    if len(messages) == 2:
        return joined(step.build, *messages)
    constants = step.constants_for(messages[0].dtype)
    return None if constants is None else mapped(messages[0], step.build, *constants)
