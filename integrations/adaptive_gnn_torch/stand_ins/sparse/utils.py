"""Checks of arguments, and arithmetic on ids."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import mode
from adaptive_gnn.graph.ids import OutOfBounds, check_range, checked_extent


class BadArgument(ValueError, AssertionError):
    """The original asserts most of what it expects."""


class BadShape(BadArgument, RuntimeError):
    """Of the factors of a product."""


class BadId(OutOfBounds, AssertionError):
    """An id that is no row, column or entry."""


def is_scalar(other: Any) -> bool:
    return isinstance(other, int | float)


def get_layout(layout: str | None = None) -> str:
    if layout is None:
        warnings.warn("no `layout` is given, so the entries count in 'coo' order", stacklevel=3)
    elif layout not in ("coo", "csr", "csc"):
        raise BadArgument(f"layout must be 'coo', 'csr' or 'csc', got {layout!r}")
    return layout or "coo"


def vector(ids: Any, name: str, like: Tensor | None = None, length: int | None = None) -> Tensor:
    """Plain, contiguous int64. The ids themselves are not looked at."""
    if not isinstance(ids, Tensor):
        raise BadArgument(f"{name} must be a tensor, got {type(ids).__name__}")
    plain: Tensor = ids.as_tensor() if hasattr(ids, "as_tensor") else ids  # PyG's Index
    if plain.dtype != torch.int64 or plain.dim() != 1:
        found = f"{plain.dtype} of the shape {list(plain.shape)}"
        raise BadArgument(f"{name} must be a vector of int64, got {found}")
    if like is not None and plain.device != like.device:
        raise BadArgument(f"{name} is on {plain.device}, but the matrix is on {like.device}")
    if length is not None and len(plain) != length:
        raise BadArgument(f"{name} must have {length} entries, got {len(plain)}")
    return plain.contiguous()


def extent(ids: Tensor, size: int | None, name: str) -> int:
    return checked_extent(ids, size, name, BadId)


def check_on_gpu(ids: Tensor, size: int, name: str) -> None:
    """For ids that go to PyTorch, which raises by itself on the host."""
    if ids.is_cuda and not (torch.compiler.is_compiling() or mode.is_capturing()):
        extent(ids, size, name)


def chosen(ids: Tensor, size: int, like: Tensor, name: str) -> Tensor:
    """A user's choice among ``size`` things, in which negative ids count from the end."""
    ids = vector(ids.long() if getattr(ids, "dtype", None) == torch.int32 else ids, name)
    lowest, highest = torch.stack(ids.aminmax()).tolist() if len(ids) else (0, -1)
    check_range(lowest if lowest < -size else 0, highest, size, name, BadId)
    return (ids % size if lowest < 0 else ids).to(like.device)


def axis(dim: int, rank: int) -> int:
    if not -rank <= operator.index(dim) < rank:
        raise BadId(f"dim must lie in [{-rank}, {rank - 1}], got {dim}")
    return dim % rank


def longest_span(starts: Tensor, ends: Tensor, count: int, name: str) -> int:
    """Raises unless all lie among ``count`` entries, after one wait."""
    if not len(starts):
        return 0
    found = torch.stack([starts.min(), ends.max(), *(ends - starts).aminmax()]).tolist()
    first, last, shortest, longest = found
    if first < 0 or last > count or shortest < 0:
        raise BadArgument(f"{name} must rise from 0 to {count}, the number of entries")
    return int(longest)


def check_offsets(offsets: Tensor, count: int, name: str) -> None:
    if not len(offsets) or torch.stack([offsets[0], offsets[-1]]).tolist() != [0, count]:
        raise BadArgument(f"{name} must rise from 0 to {count}, the number of entries")
    longest_span(offsets[:-1], offsets[1:], count, name)


def ind2ptr(ids: Tensor, size: int) -> Tensor:
    """Where each of ``size`` rows starts among ascending ids, and where the last ends."""
    return torch.searchsorted(ids.contiguous(), torch.arange(size + 1, device=ids.device))


def inverse(order: Tensor) -> Tensor:
    places = torch.arange(len(order), device=order.device)
    return torch.empty_like(order).index_copy_(0, order, places)


def steps(row: Tensor, col: Tensor) -> Tensor:
    """From each entry to the next: positive if they are in order, and 0 if they share a place."""
    down = row.diff()
    return down.where(down != 0, col.diff())
