"""Gathers a mini-batch's rows on the host: on all cores, into memory that a GPU copies at once."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import mode
from adaptive_gnn.device.host import memory
from adaptive_gnn.planning import sampling_policy as policy

_COMMON = (torch.int64, torch.int32, torch.float32, torch.float64)

_pinned: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""The bytes that each living storage of ours has locked."""


def _pinned_bytes() -> int:
    return sum(_pinned.data.copy().values())  # type: ignore[attr-defined]


def _page_locked(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """PyTorch reuses it, once the copies that read it are done."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def room(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Pinned only in a process that uses a GPU already, as no other may be made to start CUDA."""
    size = 1 << (prod(shape) * dtype.itemsize - 1).bit_length()  # as PyTorch rounds it
    if torch.cuda.is_initialized() and policy.may_pin(size, _pinned_bytes()):
        try:
            out = _page_locked(shape, dtype)
        except RuntimeError:  # the system locks no more
            pass
        else:
            _pinned[out.untyped_storage()] = size
            return out
    return memory.empty(shape, dtype)


def _is_plain(values: Tensor) -> bool:
    return (
        type(values) is Tensor
        and values.layout is torch.strided
        and not (values.requires_grad or values.is_quantized or values.is_nested)
        and not (values.is_conj() or values.is_neg())
        and values.is_contiguous()
        and not mode.is_transformed()
    )


def gather(values: Tensor, dim: int, index: Tensor) -> Tensor:
    """``values.index_select(dim, index)``, for ids that are in range."""
    is_vector = values.dim() == 1 and values.dtype in _COMMON and index.dtype is torch.int64
    if values.is_cpu and values.numel():
        size = values.numel() // values.size(dim) * index.shape[0] * values.itemsize
        if policy.repays_own_memory(size) and _is_plain(values):
            shape = [*values.shape]
            shape[dim] = index.shape[0]
            out = room(tuple(shape), values.dtype)
            if is_vector:
                return torch.gather(values, 0, index, out=out)  # `index_select` takes one core
            return torch.index_select(values, dim, index, out=out)
    if is_vector and _is_plain(values):
        return values.take(index)  # under the patch, `index_select` passes through Python
    return values.index_select(dim, index)


def copied(values: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous copy."""
    if values.is_cpu and policy.repays_own_memory(values.numel() * dtype.itemsize):
        return room(values.shape, dtype).copy_(values)
    return values.to(dtype, copy=True, memory_format=torch.contiguous_format)


def as_dtype(ids: Tensor, dtype: torch.dtype) -> Tensor:
    return ids if ids.dtype is dtype else ids.to(dtype)


def owned(views: list[Tensor], firsts: Sequence[int] | None = None) -> list[Tensor]:
    """Copies of vectors of ids, each less its ``firsts``. With one dtype, they share a launch."""
    if not views:
        return []
    return [*(torch._foreach_sub(views, firsts) if firsts else torch._foreach_mul(views, 1))]


def parted(values: Tensor, sizes: list[int], dtype: torch.dtype) -> list[Tensor]:
    """Ids cut along their last dimension into parts that own their memory, in few calls."""
    if len(sizes) == 1:
        return [copied(values, dtype)]
    values = as_dtype(values, dtype)
    if values.dim() > 1:
        return [*torch.split_with_sizes_copy(values, sizes, -1)]  # type: ignore[func-returns-value, misc]
    return owned([*values.split_with_sizes(sizes)])
