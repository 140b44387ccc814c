"""Shapes, and the reductions on an index that has an id for each element."""

import torch
from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """``src`` in the shape of ``other``. A vector lies along ``dim``; others begin at the left."""
    shape = list(src.shape)
    if len(shape) == 1:
        shape = [1] * (dim + other.dim() if dim < 0 else dim) + shape
    return src.view(shape + [1] * (other.dim() - len(shape))).expand(other.shape)


def shape_of_result(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> list[int]:
    if index.dtype != torch.int64 and index.dtype != torch.int32:  # no others are range-checked
        raise TypeError("the index must hold integers of 32 or 64 bits")
    shape = list(src.shape)
    if out is not None:
        shape[dim] = out.shape[dim]
        if shape != list(out.shape):
            raise ValueError(f"out must have the shape {shape}, got {list(out.shape)}")
    elif dim_size is not None:
        shape[dim] = dim_size
    else:
        shape[dim] = int(index.max()) + 1 if index.numel() > 0 else 0
    return shape


def widened(src: Tensor) -> Tensor:
    """A sum in half precision would stall."""
    return src.float() if src.is_floating_point() and src.element_size() == 2 else src


def total(src: Tensor, index: Tensor, dim: int, shape: list[int]) -> Tensor:
    """The sums, in at least single precision."""
    src = widened(src)
    return src.new_zeros(shape).scatter_add_(dim, broadcast(index.long(), src, dim), src)


def counts(src: Tensor, index: Tensor, dim: int, rows: int) -> Tensor:
    """How many elements each row gets, in a shape that broadcasts to the result's."""
    axis = dim + src.dim() if dim < 0 else dim
    shape = [1] * axis + list(index.shape) if index.dim() == 1 else list(index.shape)
    shape += [1] * (src.dim() - len(shape))
    ids = index.long().view(shape)
    shape[axis] = src.shape[axis]
    ids = ids.expand(shape)
    shape[axis] = rows
    return ids.new_zeros(shape).scatter_add_(axis, ids, ids.new_ones([1]).expand_as(ids))


def quotient(sums: Tensor, count: Tensor, rounding: str) -> Tensor:
    """``rounding`` is for integers."""
    count = count.clamp(min=1)
    return sums / count if sums.is_floating_point() else sums.div(count, rounding_mode=rounding)


def deliver(result: Tensor, like: Tensor, out: Tensor | None) -> Tensor:
    return result.to(like.dtype) if out is None else out.copy_(result)


def mean(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, rounding: str
) -> Tensor:
    shape = shape_of_result(src, index, dim, out, dim_size)
    sums = total(src, index, dim, shape)
    sums = sums if out is None else sums + out
    return deliver(quotient(sums, counts(src, index, dim, shape[dim]), rounding), src, out)


def least(like: Tensor, is_max: bool) -> Tensor:
    """The finite number that loses against all others."""
    return like.new_full([1], float("-inf") if is_max else float("inf")).nan_to_num()


def extreme(
    src: Tensor, index: Tensor, dim: int, shape: list[int], is_max: bool, is_bounded: bool = True
) -> tuple[Tensor, Tensor]:
    """Each row's first maximum or minimum and its position, or 0 and the length of ``src``.

    Only what beats :func:`least`, or an infinity, takes part. So NaN does not.
    """
    length, values = src.shape[dim], src.detach()
    index = broadcast(index.long(), src, dim)
    if src.is_floating_point():
        bound = least(values, is_max) if is_bounded else least(values, is_max) * float("inf")
        values = values.nan_to_num(
            float("-inf") if is_max else float("inf"), float("inf"), float("-inf")
        )
        best = bound.expand(shape).scatter_reduce(dim, index, values, "amax" if is_max else "amin")
        best.masked_fill_(best == bound, float("nan"))  # which nothing equals
    else:
        best = values.new_zeros(shape)
        best.scatter_reduce_(dim, index, values, "amax" if is_max else "amin", include_self=False)
    # Counted from the end, a loser's place can be 0. A product is far faster than a mask, and the
    # CPU has vector code for a maximum of floats only. Doubles hold each place exactly.
    kind = torch.float64 if src.is_cpu else torch.int64
    places = broadcast(torch.arange(length, 0, -1, dtype=kind, device=src.device), src, dim)
    remaining = (values == best.gather(dim, index)).to(kind).mul_(places)
    first = remaining.new_zeros(shape).scatter_reduce_(dim, index, remaining, "amax")
    positions = first.neg_().add_(length).long()
    row = list(shape)
    row[dim] = 1
    # Backward keeps this copy, so the owner of `src` may edit it.
    return torch.cat([src, src.new_zeros(row)], dim).gather(dim, positions), positions.clone()


def onto(
    out: Tensor, best: Tensor, positions: Tensor, length: int, is_max: bool
) -> tuple[Tensor, Tensor]:
    """Puts into ``out`` those of the extremes that beat it."""
    wins = (positions < length) & (best > out if is_max else best < out)
    return out.copy_(torch.where(wins, best, out)), positions.where(wins, length)
