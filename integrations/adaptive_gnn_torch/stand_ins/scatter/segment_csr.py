"""Reduces the ranges between offsets, which lie along the last dimension of ``indptr``.

A result replaces what ``out`` holds.
"""

import torch
from torch import Tensor

from .utils import broadcast, deliver, extreme, least, quotient, total


def _places(indptr: Tensor, length: int) -> Tensor:
    """One more than the segment of each element. Those before and after all have one too."""
    if indptr.is_floating_point() or indptr.dim() == 0:
        raise TypeError("indptr must hold integers, in at least one dimension")
    starts = indptr.long().clamp(0, length)
    marks = starts.new_zeros(list(indptr.shape[:-1]) + [length + 1])  # noqa: RUF005
    return marks.scatter_add_(-1, starts, torch.ones_like(starts))[..., :length].cumsum(-1)


def _padded_shape(src: Tensor, indptr: Tensor, out: Tensor | None) -> list[int]:
    dim, shape = indptr.dim() - 1, list(src.shape)
    if dim >= src.dim():
        raise ValueError(f"indptr has {dim + 1} dimensions, but src only {src.dim()}")
    shape[dim] = max(indptr.shape[dim] - 1, 0)
    if out is not None and list(out.shape) != shape:
        raise ValueError(f"out must have the shape {shape}, got {list(out.shape)}")
    shape[dim] += 2
    return shape


def _unpadded(padded: Tensor, dim: int) -> Tensor:
    rows = padded.narrow(dim, 1, padded.shape[dim] - 2)
    return rows.clone(memory_format=torch.contiguous_format)


def _sums(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    dim, shape = indptr.dim() - 1, _padded_shape(src, indptr, out)
    return _unpadded(total(src, _places(indptr, src.shape[dim]), dim, shape), dim)


def _lengths(indptr: Tensor, like: Tensor) -> Tensor:
    return broadcast(indptr[..., 1:] - indptr[..., :-1], like, indptr.dim() - 1)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each range."""
    return deliver(_sums(src, indptr, out), src, out)


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for :func:`segment_sum_csr`."""
    return segment_sum_csr(src, indptr, out)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each range, or 0. Integers are rounded towards zero."""
    sums = _sums(src, indptr, out)
    return deliver(quotient(sums, _lengths(indptr, sums), "trunc"), src, out)


def _extreme(
    src: Tensor, indptr: Tensor, out: Tensor | None, is_max: bool
) -> tuple[Tensor, Tensor]:
    dim, shape = indptr.dim() - 1, _padded_shape(src, indptr, out)
    best, positions = extreme(src, _places(indptr, src.shape[dim]), dim, shape, is_max)
    best, positions = _unpadded(best, dim), _unpadded(positions, dim)
    if src.is_floating_point():
        is_unwon = (positions == src.shape[dim]) & (_lengths(indptr, best) > 0)
        best = torch.where(is_unwon, least(src, is_max), best)
    return deliver(best, src, out), positions


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As :func:`segment_max_csr`."""
    return _extreme(src, indptr, out, False)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As :func:`scatter_max`, but a range of only NaN and ``-inf`` gives the lowest number."""
    return _extreme(src, indptr, out, True)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """``reduce`` is ``sum`` (or ``add``), ``mean``, ``min`` or ``max``."""
    if reduce == "sum" or reduce == "add":
        return segment_sum_csr(src, indptr, out)
    if reduce == "mean":
        return segment_mean_csr(src, indptr, out)
    if reduce == "min":
        return segment_min_csr(src, indptr, out)[0]
    if reduce == "max":
        return segment_max_csr(src, indptr, out)[0]
    raise ValueError(f"reduce must be sum, add, mean, min or max, got '{reduce}'")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each row of ``src``, repeated over its range. Other places keep ``out``'s values, or 0."""
    dim, shape = indptr.dim() - 1, list(src.shape)
    rows = shape[dim]
    if rows > 0 and rows != indptr.shape[dim] - 1:
        raise ValueError(f"src has {rows} rows, but indptr {indptr.shape[dim] - 1} ranges")
    if out is not None:
        shape[dim] = out.shape[dim]
    elif rows > 0:
        shape[dim] = int(indptr.max()) if indptr.numel() > 0 else 0
    rest = src.new_zeros([1]).expand(shape) if out is None else out
    if rows == 0:
        return rest + src.sum(dim, keepdim=True).to(src.dtype) if out is None else out
    places = _places(indptr, shape[dim])
    shape[dim] = 1
    zeros = src.new_zeros(shape)
    found = torch.cat([zeros, src, zeros], dim).gather(dim, broadcast(places, rest, dim))
    if out is None:
        return found
    is_covered = broadcast((places > 0) & (places <= rows), out, dim)
    return out.copy_(torch.where(is_covered, found, out))
