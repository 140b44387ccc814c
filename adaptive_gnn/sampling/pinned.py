"""Lets a GPU read host tensors where they lie. Nothing is copied, so edits are seen."""

from __future__ import annotations

import os
import weakref
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.sampling.sharing import process_lock

_PORTABLE_AND_MAPPED = 3
_IN_PART = "only a part of its memory is pinned"

_registrations: list[_Registration] = []
_lock = process_lock()


class CannotPin(Exception):
    """Its message is a reason for the report."""


def _runtime() -> Any:
    from cupy.cuda import runtime

    return runtime


class _Registration:
    """What must be undone for a region. It holds the storage, so that this outlives its readers."""

    def __init__(self, region: _Region, device: torch.device, is_ours: bool) -> None:
        self.region, self.storage, self.start = weakref.ref(region), region.storage, region.start
        self._device, self._is_ours, self._process = device, is_ours, os.getpid()
        _registrations.append(self)

    def release(self) -> None:
        with _lock:
            if self in _registrations and os.getpid() == self._process:
                _registrations.remove(self)
                torch.cuda.synchronize(self._device)
                if self._is_ours:
                    _runtime().hostUnregister(self.start)


class _Region:
    """A host storage that is page-locked for as long as this object lives."""

    def __init__(self, tensor: Tensor, device: torch.device) -> None:
        runtime, self.storage = _runtime(), tensor.untyped_storage()
        self.start = self.storage.data_ptr()
        self.end = self.start + self.storage.nbytes()
        torch.cuda.synchronize(device)  # makes its context current for CuPy's runtime
        registration = None
        try:
            if is_ours := not tensor.is_pinned():
                runtime.hostRegister(self.start, self.end - self.start, _PORTABLE_AND_MAPPED)
            registration = _Registration(self, device, is_ours)
            self.pointer, last = (
                runtime.pointerGetAttributes(address).devicePointer
                for address in (self.start, self.end - 1)
            )
            if not last:  # `is_pinned` looks at the first byte only
                raise CannotPin(_IN_PART)
        except (runtime.CUDARuntimeError, CannotPin) as error:
            if registration is not None:
                registration.release()
            raise CannotPin(str(error)) from None
        weakref.finalize(self, registration.release).atexit = False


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


def release_moved() -> list[_Region]:
    """``share_memory_()`` moves a storage, and its old address may then be given to another.

    Returns the regions that remain. One that is just dying in another thread is released too.
    """
    living = []
    with _lock:
        for registration in _registrations.copy():
            region = registration.region()
            if region is None or registration.storage.data_ptr() != registration.start:
                registration.release()
            else:
                living.append(region)
    return living


def _region_of(tensor: Tensor, device: torch.device) -> _Region:
    """Storages overlap if they come from slices of one NumPy array."""
    storage = tensor.untyped_storage()
    start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    with _lock:
        for region in release_moved():
            if region.start <= start and end <= region.end:
                return region
            if region.start < end and start < region.end:
                raise CannotPin(_IN_PART)
        return _Region(tensor, device)


def finish_reading(device: torch.device) -> None:
    """After this, an edit on the host cannot reach what has been gathered."""
    torch.cuda.current_stream(device).synchronize()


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
