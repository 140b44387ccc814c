"""Lets a GPU read host tensors where they lie. Nothing is copied, so edits are seen."""

from __future__ import annotations

import os
import weakref
from typing import Any

import torch
from torch import Tensor

_PORTABLE_AND_MAPPED = 3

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
        self.address, size = self.storage.data_ptr(), self.storage.nbytes()
        torch.cuda.synchronize(device)  # makes its context current for CuPy's runtime
        try:
            if registered := 0 if tensor.is_pinned() else self.address:
                runtime.hostRegister(registered, size, _PORTABLE_AND_MAPPED)
            arguments = registered, device, os.getpid(), self.storage
            self.release: Any = weakref.finalize(self, _release, *arguments)
            self.release.atexit = False
            self.pointer = runtime.pointerGetAttributes(self.address).devicePointer
        except runtime.CUDARuntimeError as error:
            raise CannotPin(str(error)) from None
        layout = {"shape": (size,), "typestr": "|u1", "data": (self.pointer, False), "version": 2}
        self.__cuda_array_interface__ = layout


def _release_moved() -> None:
    """``share_memory_()`` moves a storage, and its old address may then be given to another."""
    for address, region in list(_regions.items()):
        if region.storage.data_ptr() != address:
            del _regions[address]
            region.release()


def device_view(tensor: Tensor, device: torch.device) -> Tensor:
    """A tensor on ``device`` whose memory is that of ``tensor``, which stays pinned meanwhile."""
    _release_moved()
    storage = tensor.untyped_storage()
    with torch.cuda.device(device):
        region = _regions.get(storage.data_ptr())
        if region is None:
            region = _regions[storage.data_ptr()] = _Region(tensor, device)
        if region.storage.nbytes() < storage.nbytes():
            raise CannotPin("only a part of its memory is pinned")
        try:
            raw = torch.as_tensor(region, device=device)
        except (RuntimeError, ValueError) as error:
            raise CannotPin(str(error)) from None
    if raw.data_ptr() != region.pointer:
        raise CannotPin("it is pinned for another GPU")
    view = torch.empty(0, dtype=tensor.dtype, device=device)
    return view.set_(raw.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
