"""Functions along the features of each edge: sums, norms, normalisations and small products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy import attention, linear, nodes, shapes
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.backward import by_running
from adaptive_gnn.capture.lazy.compounds import Joined, Value, upcast_by_autocast
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ops import norms


def _feature_dims(value: Value | None, dim: Any) -> list[int] | None:
    """None unless they are valid, and leave out the edges."""
    dims = list(dim) if isinstance(dim, list | tuple) else [dim]
    rank = len(value.shape) if value else 0
    if not value or not dims or not all(type(d) is int and -rank <= d < rank for d in dims):
        return None
    dims = sorted([d % rank for d in dims])
    return dims if value.axis not in dims and len(set(dims)) == len(dims) else None


def _by_rows(
    tensor: Tensor, function: Callable[..., Tensor], *others: Tensor, fewer: int = 0
) -> Any:
    """``function(tensor, *others)`` on the nodes, or None. It keeps the edges apart, and has so
    many ``fewer`` dimensions before them."""
    message = lazy.held(tensor)
    if type(message) is not Message or not all(type(other) in PLAIN_TYPES for other in others):
        return None
    moved = nodes.on_nodes(message, lambda table: function(table, *others), message.axis - fewer)
    return moved and lazy.rewritten(moved, [tensor, *others], by_running(function))


def _anywhere(tensor: Tensor, function: Callable[..., Tensor], *others: Tensor) -> Any:
    """For a function that keeps the edges where they are, and that we have no expression for."""
    value = lazy.held(tensor)
    assert value is not None
    moved = _by_rows(tensor, function, *others)
    return lazy.follow(function(lazy.contents(tensor), *others), value) if moved is None else moved


def _gone(value: Value, dims: Sequence[int], keepdim: bool) -> int:
    return 0 if keepdim else sum(dim < value.axis for dim in dims)


def _followed(out: Tensor, value: Value) -> Tensor:
    return lazy.follow(out, value) if value.axis == 0 else out


def _sum_of(message: Message, dims: Sequence[int], dtype: torch.dtype) -> Tensor:
    """With the summed dimensions kept."""
    shape = [1 if dim in dims else size for dim, size in enumerate(message.shape)]
    out = message.sum_to(tuple(shape[: message.axis] + shape[message.axis + 1 :]), dtype)
    return out.movedim(0, message.axis).contiguous() if message.axis else out


def total(_: Any, input: Any, dim: Any = None, keepdim: Any = False, **others: Any) -> Any:
    value = lazy.pending(input)
    if others or type(keepdim) is not bool or (dims := _feature_dims(value, dim)) is None:
        return NotImplemented
    assert value is not None
    if type(value) is Joined and value.dim in dims:
        sums = [part.sum(dims, keepdim) for part in shapes.parts_of(input, value)]
        return reduce(partial(lazy.call, torch.add), sums)
    fewer = _gone(value, dims, keepdim)
    if (moved := _by_rows(input, lambda x: x.sum(dims, keepdim), fewer=fewer)) is not None:
        return moved
    message, dtype = lazy.elementwise(input, "sum"), upcast_by_autocast(value)
    if message is None or not message.is_aligned:
        return NotImplemented
    if lazy.is_stored(input):
        return _followed(lazy.contents(input).sum(dims, keepdim), value)
    is_last = dims == [len(message.shape) - 1]
    if is_last and (score := attention.score(input, message, dtype, keepdim)) is not None:
        return score
    out = _sum_of(message, dims, dtype)
    return out if keepdim else out.squeeze(tuple(dims))


def mean(func: Any, input: Any, dim: Any = None, keepdim: Any = False, **others: Any) -> Any:
    value = lazy.pending(input)
    if (dims := _feature_dims(value, dim)) is None or input.dtype.itemsize == 2:
        return NotImplemented
    out = total(func, input, dims, keepdim, **others)
    return out if out is NotImplemented else out / prod(input.shape[dim] for dim in dims)


def _length(input: Any, order: Any, dim: Any, keepdim: Any, stock: Callable[..., Tensor]) -> Any:
    value = lazy.pending(input)
    if type(keepdim) is not bool or (dims := _feature_dims(value, dim)) is None:
        return NotImplemented
    assert value is not None
    if (moved := _by_rows(input, stock, fewer=_gone(value, dims, keepdim))) is not None:
        return moved
    is_fused = order == 2 and len(dims) == 1 and input.dtype.itemsize > 2
    if not is_fused or lazy.is_stored(input):
        return _followed(stock(lazy.contents(input, "norm")), value)
    squares = lazy.plain(input.square().sum(dims, keepdim), None)
    is_zero = squares == 0  # where PyTorch's gradient is zero, and that of a root is not
    return _followed(squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0), value)


def norm(
    _: Any,
    input: Any,
    p: Any = "fro",
    dim: Any = None,
    keepdim: Any = False,
    *rest: Any,
    **others: Any,
) -> Any:
    if any(value is not None for value in (*rest, *others.values())):
        return NotImplemented
    order = 2 if p == "fro" else p
    return _length(input, order, dim, keepdim, lambda x: torch.norm(x, p, dim, keepdim))


def linalg_norm(
    func: Any, x: Any = None, ord: Any = None, dim: Any = None, keepdim: Any = False, **others: Any
) -> Any:
    if others:
        return NotImplemented
    order, given = 2 if ord is None else ord, {} if ord is None else {"ord": ord}
    return _length(x, order, dim, keepdim, lambda x: func(x, dim=dim, keepdim=keepdim, **given))


def normalize(
    func: Any, input: Any, p: Any = 2.0, dim: Any = 1, eps: Any = 1e-12, out: Any = None
) -> Any:
    if out is not None or _feature_dims(lazy.pending(input), dim) is None:
        return NotImplemented
    return input / input.norm(p, dim, keepdim=True).clamp_min(eps)


def cosine(_: Any, x1: Any, x2: Any, dim: Any = 1, eps: Any = 1e-8) -> Any:
    """PyTorch bounds each length from below, but not its gradient."""

    def unit(x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=dim, keepdim=True)
        return x / (length + (eps - length.detach()).clamp_min(0))

    values = [lazy.held(x) for x in (x1, x2)]
    if not all(type(v) is Message and nodes.only_end(v) and _feature_dims(v, dim) for v in values):
        return NotImplemented
    if (x1.shape, x1.dtype) != (x2.shape, x2.dtype) or x1.dtype.itemsize == 2 or not eps >= 0:
        return NotImplemented
    return (_by_rows(x1, unit) * _by_rows(x2, unit)).sum(dim)


def layer_norm(
    _: Any, input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> Any:
    value = lazy.pending(input)
    if (
        value is None
        or tuple(normalized_shape) != value.shape[-1:]
        or value.axis == input.dim() - 1
    ):
        return NotImplemented
    given = {name: t for name, t in (("weight", weight), ("bias", bias)) if t is not None}

    def stock(x: Tensor, *terms: Tensor) -> Tensor:
        return norms.layer_norm(x, **dict(zip(given, terms, strict=True)), eps=eps)

    return _anywhere(input, stock, *given.values())


def batch_norm(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    """Its statistics count each edge, so it stays on them."""
    if (value := lazy.pending(input)) is None:
        return NotImplemented
    return lazy.follow(func(lazy.contents(input), *args, **kwargs), value)


def _spread(tensor: Any, letters: str, onto: str) -> Any:
    """With a dimension of one for each further letter, if its own are in that order."""
    if [letter for letter in onto if letter in letters] != list(letters):
        return None
    sizes = dict(zip(letters, tensor.shape, strict=True))
    return tensor if letters == onto else tensor.reshape([sizes.get(each, 1) for each in onto])


def _type_of(function: Callable[..., Tensor], *args: Any, like: Tensor) -> torch.dtype:
    """That of its result for two vectors of this kind, which autocast may narrow."""
    if not torch.is_autocast_enabled(like.device.type):
        return like.dtype
    vector = torch.zeros(2, dtype=like.dtype, device=like.device)
    return function(*args, vector, vector).dtype


def _contracted(a: Any, left: str, b: Any, right: str, result: str) -> Any:
    """As a product and a sum, where that product is no larger than its larger factor."""
    pairs = (*zip(left, a.shape, strict=True), *zip(right, b.shape, strict=True))
    sizes, whole = dict(pairs), left if len(left) >= len(right) else right
    summed = [letter for letter in sizes if letter not in result]
    whole = whole if summed else result
    if len(sizes) != len(set(pairs)) or set(sizes) != set(whole) or not _are_alike(a, b):
        return NotImplemented
    if result != "".join(letter for letter in whole if letter not in summed):
        return NotImplemented
    for tensor, letters in ((a, left), (b, right)):
        if (value := lazy.held(tensor)) is not None and letters[value.axis] in summed:
            return NotImplemented
    factors = [_spread(a, left, whole), _spread(b, right, whole)]
    if any(factor is None for factor in factors):
        return NotImplemented
    product = lazy.call(torch.mul, *factors)
    out = product.sum([whole.index(letter) for letter in summed]) if summed else product
    return out.to(_type_of(torch.einsum, f"a,a->{'' if summed else 'a'}", like=a))


def _are_alike(a: Any, b: Any) -> bool:
    return (
        all(
            type(t) is lazy.Lazy or (type(t) in PLAIN_TYPES and t.layout is torch.strided)
            for t in (a, b)
        )
        and (a.dtype, a.device) == (b.dtype, b.device)
        and a.dtype.is_floating_point
    )


def einsum(_: Any, equation: Any, *operands: Any) -> Any:
    operands = (
        operands[0] if len(operands) == 1 and type(operands[0]) in (list, tuple) else operands
    )
    if type(equation) is not str or len(operands) != 2:
        return NotImplemented
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    (left, _, right), (a, b) = inputs.partition(","), operands
    words = (left, right, result)
    if not (arrow and all(word.isalpha() and len(set(word)) == len(word) for word in words)):
        return NotImplemented
    if not all(lazy.is_tensor(t) for t in operands) or (len(left), len(right)) != (
        a.dim(),
        b.dim(),
    ):
        return NotImplemented
    if not set(result) <= {*left, *right}:
        return NotImplemented
    if (out := _contracted(a, left, b, right, result)) is not NotImplemented:
        return out
    if type(b) is lazy.Lazy:
        (a, left), (b, right) = (b, right), (a, left)
    value, spelled = lazy.held(a), f"{left},{right}->{result}"
    if value is None or (edges := left[value.axis]) in right or edges not in result:
        return NotImplemented

    def stock(x: Tensor, matrix: Tensor) -> Tensor:
        return torch.einsum(spelled, x, matrix)

    moved = _by_rows(a, stock, b, fewer=value.axis - result.index(edges))
    return NotImplemented if moved is None else moved


def matmul(func: Any, input: Any, other: Any = None, **others: Any) -> Any:
    """By a matrix, by a vector, or of a row and a column for each edge."""
    if others or not lazy.is_tensor(other) or not lazy.is_tensor(input):
        return NotImplemented
    ranks, name = (input.dim(), other.dim()), func.__name__.strip("_")
    if ranks != {"mm": (2, 2), "bmm": (3, 3)}.get(name, ranks) or not min(ranks):
        return NotImplemented
    if type(other) in PLAIN_TYPES and other.layout is torch.strided and ranks[1] <= 2:
        out = linear.linear(func, input, other.t() if ranks[1] == 2 else other[None])
        return out if ranks[1] == 2 or out is NotImplemented else out.squeeze(-1)
    if (
        ranks[0] < 3
        or input.shape[-2] != 1
        or other.shape != (*input.shape[:-2], input.shape[-1], 1)
    ):
        return NotImplemented
    if not _are_alike(input, other):
        return NotImplemented
    out = lazy.call(torch.mul, input, other.reshape(input.shape)).sum(-1, keepdim=True)
    return out.to(_type_of(torch.matmul, like=input))
