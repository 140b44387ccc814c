"""Lets a GPU read host tensors where they lie. Nothing is copied, so edits are seen."""

from __future__ import annotations

import os
import weakref
from typing import Any

import torch
from torch import Tensor

_PORTABLE_AND_MAPPED = 3
_IN_PART = "only a part of its memory is pinned"

_regions: weakref.WeakValueDictionary[int, _Region] = weakref.WeakValueDictionary()


class CannotPin(Exception):
    """Its message is a reason for the report."""


def _runtime() -> Any:
    from cupy.cuda import runtime

    return runtime


def _release(registered: int, device: torch.device, process: int, storage: object) -> None:
    """``storage`` is an argument so that the memory outlives the kernels that read it."""
    if os.getpid() == process:
        torch.cuda.synchronize(device)
        if registered:
            _runtime().hostUnregister(registered)


class _Region:
    """A host storage that is page-locked for as long as this object lives."""

    def __init__(self, tensor: Tensor, device: torch.device) -> None:
        runtime, self.storage = _runtime(), tensor.untyped_storage()
        self.start = self.storage.data_ptr()
        self.end = self.start + self.storage.nbytes()
        torch.cuda.synchronize(device)  # makes its context current for CuPy's runtime
        try:
            if registered := 0 if tensor.is_pinned() else self.start:
                runtime.hostRegister(registered, self.end - self.start, _PORTABLE_AND_MAPPED)
            arguments = registered, device, os.getpid(), self.storage
            self.release: Any = weakref.finalize(self, _release, *arguments)
            self.release.atexit = False
            self.pointer, last = (
                runtime.pointerGetAttributes(address).devicePointer
                for address in (self.start, self.end - 1)
            )
        except runtime.CUDARuntimeError as error:
            raise CannotPin(str(error)) from None
        if not last:  # `is_pinned` looks at the first byte only
            raise CannotPin(_IN_PART)


class _Bytes:
    """A storage within a region, in the form that PyTorch takes and keeps alive."""

    def __init__(self, region: _Region, storage: torch.UntypedStorage) -> None:
        self.region, self.pointer = region, region.pointer + storage.data_ptr() - region.start
        self.__cuda_array_interface__ = {
            "shape": (storage.nbytes(),),
            "typestr": "|u1",
            "data": (self.pointer, False),
            "version": 2,
        }


def release_moved() -> None:
    """``share_memory_()`` moves a storage, and its old address may then be given to another."""
    for address, region in list(_regions.items()):
        if region.storage.data_ptr() != address:
            del _regions[address]
            region.release()


def _region_of(tensor: Tensor, device: torch.device) -> _Region:
    """Storages overlap if they come from slices of one NumPy array."""
    release_moved()
    storage = tensor.untyped_storage()
    start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    for region in list(_regions.values()):
        if region.start <= start and end <= region.end:
            return region
        if region.start < end and start < region.end:
            raise CannotPin(_IN_PART)
    region = _regions[start] = _Region(tensor, device)
    return region


def device_view(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on ``device`` whose memory is that of ``tensor``, which stays pinned meanwhile."""
    with torch.cuda.device(device):
        memory = _Bytes(_region_of(tensor, device), tensor.untyped_storage())
        try:
            raw = torch.as_tensor(memory, device=device)
        except (RuntimeError, ValueError) as error:
            raise CannotPin(str(error)) from None
    if raw.data_ptr() != memory.pointer:
        raise CannotPin("it is pinned for another GPU")
    view = torch.empty(0, dtype=tensor.dtype, device=device)
    return view.set_(raw.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
