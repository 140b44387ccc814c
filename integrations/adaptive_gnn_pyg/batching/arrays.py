"""Tensors on the host as NumPy arrays, whose small operations take a fraction of PyTorch's time
and wake no threads."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import torch
from torch import Tensor

_FLOATS = (torch.double, torch.float, torch.half, torch.bfloat16)
_DTYPES = {*_FLOATS, torch.long, torch.int, torch.short, torch.int8, torch.uint8, torch.bool}
"""Those that every copy and gather of PyTorch's takes."""
_INTEGERS = {size: np.dtype(f"i{size}").str for size in (1, 2, 4, 8)}


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that its bytes, shape and strides describe in full."""
    return (
        type(value) is Tensor
        and value.layout is torch.strided
        and value.dtype in _DTYPES
        and not (value.requires_grad or value.is_nested or value.is_neg() or value.is_meta)
    )


def is_array(plain: Tensor) -> bool:
    """Whether :func:`bits_of` takes this plain tensor."""
    return plain.is_cpu and plain.is_contiguous() and plain.data_ptr() != 0


class _Memory:
    __slots__ = ("__array_interface__", "_owner")

    def __init__(self, tensor: Tensor) -> None:
        self._owner = tensor
        self.__array_interface__ = {
            "data": (tensor.data_ptr(), False),
            "shape": tensor.shape,
            "typestr": _INTEGERS[tensor.itemsize],
            "version": 3,
        }


def bits_of(tensor: Tensor) -> Any:
    """Its memory as signed integers, for use at once. ``Tensor.numpy`` would bar resizing it."""
    return np.asarray(_Memory(tensor))


def tensor_of(ids: Any) -> Tensor:
    """An int64 copy, with memory of PyTorch's own, which can be resized."""
    out = torch.empty(ids.shape, dtype=torch.int64)
    ctypes.memmove(out.data_ptr(), ids.astype(np.int64, copy=False).tobytes(), out.nbytes)
    return out
