"""PyTorch's element-wise functions of lazy tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy import algebra, attention, calls, cost, slicing
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.backward import by_running
from adaptive_gnn.capture.lazy.compounds import Condition, Joined, Value, join, upcast_by_autocast
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.capture.lazy.settling import settled, with_other_operands
from adaptive_gnn.ir.expression import ONE, ZERO
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES
from adaptive_gnn.ops.attention import draw_keep
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.conventions import setting_of
from adaptive_gnn.planning import policy
from cupy_kernels.computation import Expr

Build = Callable[..., Message | None]
"""A function of messages, plain tensors and numbers."""

COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "gt": lambda a, b: ("gt", a, b),
    "lt": lambda a, b: ("gt", b, a),
    "le": lambda a, b: ("le", a, b),
    "ge": lambda a, b: ("le", b, a),
}


def _derived(message: Message | None) -> Any:
    return NotImplemented if message is None or cost.is_too_long(message) else lazy.defer(message)


def _sides(name: str, operands: Sequence[Any]) -> list[Any] | None:
    """Each as a message if it is one; None if none is."""
    messages = [lazy.elementwise(operand, name) for operand in operands]
    if not any(messages):
        return None
    return [m or lazy.plain(t, name) for m, t in zip(messages, operands, strict=True)]


def _is_saved(stock: Any, operands: Sequence[Any], place: int) -> bool:
    """Whether PyTorch keeps this operand for backward. If not, its owner may edit it."""
    if stock is torch.mul or (stock is torch.div and place == 0):
        return getattr(operands[1 - place], "requires_grad", False)
    return stock is not torch.add and stock is not torch.sub


def _as_one_step(value: Value, operands: Sequence[Any], stock: Callable[..., Tensor]) -> Tensor:
    """``stock`` takes the operands, of which some may be numbers."""
    numbers = [None if lazy.is_tensor(operand) else operand for operand in operands]

    def of_tensors(*tensors: Tensor) -> Tensor:
        rest = iter(tensors)
        return stock(*[next(rest) if number is None else number for number in numbers])

    places = [place for place, number in enumerate(numbers) if number is None]
    reads = [_is_saved(stock, operands, place) for place in places]
    return lazy.rewritten(value, [operands[p] for p in places], by_running(of_tensors), reads)


def _pieces(operand: Any, like: Joined) -> Sequence[Any] | None:
    """What an operand has for each part of a concatenation."""
    dim, sizes, value = like.dim, like.sizes, lazy.held(operand)
    if type(operand) in (int, float):
        return [operand] * len(sizes)
    if type(value) is Joined and (value.dim, value.sizes) == (dim, sizes):
        return value.promoted()
    if value is None:
        stand_in = like.like._replace(shape=like.shape, dtype=like.dtype)
        value = algebra.lifted(operand, stand_in)
    if type(value) is not Message or not value.is_aligned or value.axis != like.axis:
        return None
    if len(value.shape) != len(like.shape) or value.shape[dim] not in (1, like.shape[dim]):
        return None
    value = value.reading(value.terms)
    return [value] * len(sizes) if value.shape[dim] == 1 else slicing.parted(value, dim, sizes)


def _applied(name: str, build: Build, operands: Sequence[Any], stock: Callable[..., Any]) -> Any:
    """A concatenation stays one, of the function of each part."""
    for value in map(lazy.held, operands):
        if type(value) is Joined:
            pieces: list[Any] = [_pieces(operand, value) for operand in operands]
            parts: list[Any] = [*map(build, *pieces)] if all(pieces) else [None]
            if all(parts) and not any(map(cost.is_too_long, parts)):
                return _as_one_step(join(parts, value.dim, parts[0].dtype), operands, stock)
            break
    sides = _sides(name, operands)
    return _derived(build(*sides) if sides else None)


def _autocast(message: Message | None, func: Any, args: Any, kwargs: Any) -> Message | None:
    """CUDA autocast runs some functions in float32. A call on an empty tensor tells which."""
    if message is None or upcast_by_autocast(message) == message.dtype:
        return message
    empty = message.terms[0].tensor.new_empty(0, dtype=message.dtype)
    args, kwargs = lazy.replace_lazy((args, kwargs), lambda _: empty)
    return message._replace(dtype=func(*args, **kwargs).dtype)


def _reads_no_more_as_stock(like: Value, operands: Sequence[Any]) -> bool:
    """Whether all are in memory, and either of one shape or of few features."""
    tensors = [operand for operand in operands if type(operand) not in (int, float)]
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES and not lazy.is_stored(tensor):
            return False
    if len(tensors) == 2 and tensors[0].shape == tensors[1].shape:
        return True
    count, rank = like.shape[like.axis], len(like.shape)
    return all(
        t.dim() <= rank
        and t.numel()
        <= policy.COORDINATES * (count if t.dim() == rank and t.shape[like.axis] == count else 1)
        for t in tensors
    )


def _as_stock(like: Value, func: Any, args: Any, kwargs: Any) -> Tensor:
    args, kwargs = lazy.replace_lazy((args, kwargs), lazy.contents)
    out = func(*args, **kwargs)
    return (
        lazy.follow(out, like)
        if out is not NotImplemented and out.dim() == len(like.shape)
        else out
    )


def _in_attention(name: str, a: Any, b: Any) -> Any:
    for own, other in ((a, b), (b, a)):
        if isinstance(value := lazy.held(own), attention.Score | attention.Weights):
            factor = lazy.held(other) or other
            is_known = type(factor) in (Message, int, float, *PLAIN_TYPES)
            if is_known and (result := attention.combined(name, value, factor, own is a)):
                return _as_one_step(result, (a, b), getattr(torch, name))
    return None


def binary(name: str, swap: bool, func: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 2:
        return NotImplemented
    a, b = args[::-1] if swap else args
    if (out := _in_attention(name, a, b)) is not None:
        return out
    if (like := lazy.held(a) or lazy.held(b)) and _reads_no_more_as_stock(like, (a, b)):
        return _as_stock(like, func, args, kwargs)

    def build(*sides: Any) -> Message | None:
        message = algebra.combined(name, *sides)
        if swap and name == "div" and calls.is_number(a):  # PyTorch takes a reciprocal
            return _autocast(message, func, args, kwargs)
        return message

    return _applied(name, build, (a, b), getattr(torch, name))


def function(func: Any, *args: Any, **kwargs: Any) -> Any:
    step = calls.read(func, args, kwargs)
    if step is None or not all(lazy.is_tensor(operand) for operand in step.operands):
        return NotImplemented
    like = next(filter(None, map(lazy.held, step.operands)), None)
    if like is None or not like.dtype.is_floating_point:
        return NotImplemented
    # PyTorch's relu saves its result, which the next linear map saves anyway.
    is_relu = func.__name__ == "relu" and lazy.is_stored(step.operands[0])
    if is_relu or _reads_no_more_as_stock(like, step.operands):
        return _as_stock(like, func, args, kwargs)
    setting = setting_of(like.dtype, like.terms[0].tensor.device)
    found = settled(step, func, args, kwargs, setting)
    if found is None and not wants_gradient(step.operands):
        found = settled(step, func, args, kwargs, setting._replace(with_gradients=False))
    if found is None:
        return NotImplemented

    def build(*sides: Any) -> Message | None:
        message = algebra.stepped(found, *sides)
        return message if step.compares else _autocast(message, func, args, kwargs)

    is_joined = Joined in map(type, map(lazy.held, step.operands))
    stock = with_other_operands(step, func, args, kwargs) if is_joined else func
    return _applied(func.__name__, build, step.operands, stock)


def _is_operand(value: Any, dtype: torch.dtype) -> bool:
    """Whether it is a number that this type holds, or a tensor of this type."""
    if calls.is_number(value):
        return not torch.finfo(dtype).max < abs(value) < math.inf
    return lazy.is_tensor(value) and value.dtype == dtype


def _lifted(operands: Sequence[Any], like: Message) -> list[Any]:
    def lift(operand: Any) -> Message | None:
        if calls.is_number(operand):
            operand = like.terms[0].tensor.new_full((), operand, dtype=like.dtype)
        return operand if type(operand) is Message else algebra.lifted(operand, like)

    return [*map(lift, operands)]


def compare(name: str, _: Any, *args: Any, **kwargs: Any) -> Any:
    like = lazy.elementwise(args[0], name) if len(args) == 2 and not kwargs else None
    if like is None or lazy.is_stored(args[0]) or not _is_operand(args[1], like.dtype):
        return NotImplemented

    def build(a: Expr, b: Expr) -> Expr:
        return ("select", COMPARISONS[name](a, b), ONE, ZERO)

    with torch.no_grad():
        messages = _lifted(_sides(name, args) or (), like)
        found = all(messages) and algebra.joined(build, *map(algebra.as_compared, messages))
        if not found or found.copies != "always":  # the mask may be read after an edit
            return NotImplemented
        if algebra.is_widened(found):
            return NotImplemented
        return lazy.constant(Condition([found], found.shape, torch.bool))


def where(_: Any, condition: Any, *branches: Any, **others: Any) -> Any:
    if others or len(branches) != 2 or not lazy.is_tensor(condition):
        return NotImplemented
    sides, mask = _sides("where", branches), lazy.held(condition)
    like = sides and next(side for side in sides if type(side) is Message)
    if not sides or not like or condition.dtype is not torch.bool:
        return NotImplemented
    if not all(_is_operand(branch, like.dtype) for branch in branches):
        return NotImplemented
    first = lazy.plain(condition, "where") if mask is None else mask.like._replace(dtype=like.dtype)
    messages = _lifted((*sides, first), like)

    def build(a: Expr, b: Expr, chooser: Expr) -> Expr:
        return ("select", ("gt", chooser, ZERO), a, b)

    return _derived(algebra.joined(build, *messages) if all(messages) else None)


def masked_fill(func: Any, input: Any, mask: Any, value: Any) -> Any:
    if not lazy.is_tensor(mask) or not calls.is_number(value) or mask.dim() > input.dim():
        return NotImplemented
    pairs = zip(reversed(mask.shape), reversed(input.shape), strict=False)
    return where(func, mask, value, input) if all(a in (1, b) for a, b in pairs) else NotImplemented


def clone(func: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs:
        return NotImplemented
    return _derived(lazy.elementwise(args[0], "clone"))


def dropout(
    func: Any, input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    if p == 0 or (not training and 0 <= p <= 1):
        return input
    value = lazy.held(input)
    if value is None or inplace or not (0 < p < 1 and lazy.Lazy.is_contiguous(input)):
        return NotImplemented
    if type(value) is attention.Weights and value.keep is None:
        return attention.dropped(input, value, p)
    if (message := lazy.elementwise(input, "dropout")) is None:
        return NotImplemented
    if lazy.is_stored(input):
        return lazy.follow(func(lazy.contents(input), p), message)
    keep = draw_keep(len(input), input.numel() // len(input), p, input.dtype, input.device)
    assert keep is not None
    mask = message.holding(keep.view(input.shape), message.axis)._replace(dtype=message.dtype)
    kept = _derived(algebra.combined("mul", message, mask))
    # The mask is drawn, so stock code must not get the call.
    return (input * keep.view(input.shape) if kept is NotImplemented else kept) * (1 / (1 - p))


def to(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """Without a move to another device."""
    given = [*args, *kwargs.values()]
    if type(input) is not lazy.Lazy or not set(kwargs) <= {"dtype", "device"}:
        return NotImplemented
    if len(given) == 1 and given[0] is input.dtype and func is Tensor.to:
        return input
    for each in given:
        device = each.device if lazy.is_tensor(each) else each
        if not isinstance(each, torch.dtype) and not (
            type(device) is torch.device and device == input.device
        ):
            return NotImplemented
    empty = partial(torch.empty, 0, device=input.device)
    args = lazy.replace_lazy(args, lambda other: empty(dtype=other.dtype))
    dtype = func(empty(dtype=input.dtype), *args, **kwargs).dtype
    if dtype == input.dtype:
        return input
    score = lazy.held(input)
    if type(score) is attention.Score and dtype in FLOATS and not algebra.is_widened(score.like):
        return _as_one_step(score.but(dtype=dtype), [input], lambda x: x.to(dtype))
    message = lazy.elementwise(input, "a cast") if dtype in FLOATS else None
    return _derived(message and algebra.cast(message, dtype))
