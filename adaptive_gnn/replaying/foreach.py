"""Spreads PyTorch's ``_foreach`` operations, of which optimisers are made, over the whole GPU.

Their kernel gives each 65,536 elements of a tensor to one block, so on a small model a few blocks
work while the rest idle. Given the same tensors in pieces, it computes the same bits sooner.
Cutting them takes the host longer than that saves, but a capture does it only once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_POINTWISE = frozenset(
    f"_foreach_{name}"
    for name in (
        *("add", "sub", "mul", "div", "addcmul", "addcdiv", "lerp"),
        *("neg", "sqrt", "reciprocal", "maximum"),
    )
)
_TENSORS_PER_LAUNCH = {1: 110, 2: 64, 3: 48}
"""How many tensors one launch takes, by the number of lists."""
_LENGTHS = range(2**11, 2**15 + 1, 2**11)
_WORTH_REPEATING, _FEWEST_SCALED = 2**17, 3
LONG = 2**13
"""From so many elements on, one block takes longer than another launch."""


def _lists(args: Sequence[Any]) -> list[list[Tensor]] | None:
    """The lists of operands, if element ``i`` of a tensor meets only that of its partners."""
    lists = [arg for arg in args if isinstance(arg, list | tuple)]
    if not lists or lists[0] is not args[0] or len({*map(len, lists)}) > 1:
        return None
    if any(isinstance(arg, Tensor | complex) for arg in args):
        return None
    for partners in zip(*lists, strict=True):
        for tensor in partners:
            if not (
                type(tensor) in (Tensor, torch.nn.Parameter)
                and tensor.layout is torch.strided
                and not tensor.is_nested
                and tensor.is_floating_point()
                and tensor.is_contiguous()
                and (tensor.shape, tensor.dtype) == (partners[0].shape, args[0][0].dtype)
            ):
                return None
    return [list(tensors) for tensors in lists]


def _piece_length(sizes: list[int], per_launch: int) -> int | None:
    """The shortest length of a piece that needs no further launch."""
    room = len(sizes) + -len(sizes) % per_launch
    for length in _LENGTHS:
        if sum(-(-size // length) for size in sizes) <= room:
            return length if length < max(sizes) else None
    return None


def _in_pieces(func: Any, args: Sequence[Any], kwargs: dict[str, Any], length: int) -> None:
    def cut(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [piece for tensor in tensors for piece in tensor.view(-1).split(length)]

    func(*(cut(arg) if isinstance(arg, list | tuple) else arg for arg in args), **kwargs)


def _is_scaling(func: Any, args: Sequence[Any]) -> bool:
    """Whether it divides each tensor by a number of its own, in an order that does not matter."""
    if func is not torch.ops.aten._foreach_div_.List or len(args[0]) != len(args[1]):
        return False
    tensors, numbers = args
    if not (_lists([tensors]) and _lists([numbers])) or any(map(Tensor.dim, numbers)):
        return False
    written, read = ({id(tensor.untyped_storage()) for tensor in part} for part in args)
    return (
        any(map(Tensor.dim, tensors))
        and len({(tensor.dtype, tensor.device) for tensor in (*tensors, *numbers)}) == 1
        and len(written - read) == len(tensors)
    )


def _scale(func: Any, tensors: Sequence[Tensor], numbers: Sequence[Tensor]) -> None:
    """Divides by expanded numbers, since PyTorch takes a launch for each divisor that is not."""
    pairs = list(zip(tensors, numbers, strict=True))
    short = [pair for pair in pairs if pair[0].numel() <= _WORTH_REPEATING]
    if len(short) < _FEWEST_SCALED:
        func(tensors, numbers)
        return
    flat = [tensor.view(-1) for tensor, _ in short]
    lengths = [len(tensor) + -len(tensor) % 4 for tensor in flat]  # which keeps them aligned
    repeated = torch.cat([number.expand(n) for (_, number), n in zip(short, lengths, strict=True)])
    parts = [part[: len(t)] for part, t in zip(repeated.split(lengths), flat, strict=True)]
    spread(func, (flat, parts), {})
    for tensor, number in pairs:
        if tensor.numel() > _WORTH_REPEATING:
            tensor.div_(number)


def spread(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """``func(*args, **kwargs)``, for any ATen operation."""
    if _is_scaling(func, args):
        return _scale(func, *args)
    name = func.overloadpacket.__name__
    is_pointwise = name.removesuffix("_") in _POINTWISE and "out" not in kwargs
    if not is_pointwise or not (lists := _lists(args)):
        return func(*args, **kwargs)
    sizes, in_place = [tensor.numel() for tensor in lists[0]], name.endswith("_")
    length = _piece_length(sizes, _TENSORS_PER_LAUNCH[max(len(lists), 1 if in_place else 2)])
    if length is None or (not in_place and max(sizes) < max(2 * LONG, 3 * length)):
        return func(*args, **kwargs)
    if in_place:
        return _in_pieces(func, args, kwargs, length)
    results = [torch.empty_like(tensor) for tensor in lists[0]]
    _in_pieces(torch._foreach_copy_, (results, lists[0]), {}, length)
    twin = getattr(getattr(torch.ops.aten, f"{name}_"), func._overloadname)
    _in_pieces(twin, (results, *args[1:]), kwargs, length)
    return results
