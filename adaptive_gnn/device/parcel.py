"""Many small tensors, moved from the host to a GPU in one transfer."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 16
_FLOATS = (torch.double, torch.float, torch.half, torch.bfloat16)
_DTYPES = {*_FLOATS, torch.long, torch.int, torch.short, torch.int8, torch.uint8, torch.bool}
"""Those that every copy and gather of PyTorch's takes."""


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that its bytes, shape and strides describe in full."""
    return (
        type(value) is Tensor
        and value.layout is torch.strided
        and value.dtype in _DTYPES
        and not (value.requires_grad or value.is_nested or value.is_neg() or value.is_meta)
    )


def is_packable(value: Any) -> bool:
    return is_plain(value) and value.is_cpu and value.is_contiguous() and value.data_ptr() != 0


class Parcel:
    """A copy of packable tensors, as they are now."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._tensors, self._device, self._starts = tensors, device, []
        size = 0
        for tensor in tensors:
            self._starts.append(size)
            size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        # PyTorch does not reuse pinned memory until the copies that read it have run.
        is_pinned = device.type == "cuda"
        self._bytes = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=is_pinned)
        address = self._bytes.data_ptr()
        for tensor, start in zip(tensors, self._starts, strict=True):
            ctypes.memmove(address + start, tensor.data_ptr(), tensor.nbytes)

    def ids(self, position: int) -> Any:
        """One of the tensors, which holds signed integers, as a NumPy array."""
        tensor, start = self._tensors[position], self._starts[position]
        content = self._bytes.numpy()[start : start + tensor.nbytes]
        return content.view(f"i{tensor.itemsize}").reshape(tensor.shape)

    def send(self) -> list[Tensor]:
        """Queues the transfer, and a launch for each type that gives each tensor its own memory."""
        arrived = self._bytes.to(self._device, non_blocking=True)
        moved = [torch.empty_like(tensor, device=self._device) for tensor in self._tensors]
        by_type = defaultdict(list)
        for tensor, start in zip(moved, self._starts, strict=True):
            by_type[tensor.dtype].append((tensor, start // tensor.itemsize))
        for dtype, places in by_type.items():
            typed = arrived.view(dtype)
            sources = [typed.as_strided(t.shape, t.stride(), start) for t, start in places]
            torch._foreach_copy_([tensor for tensor, _ in places], sources)
        return moved
