"""A stand-in for CUDA's runtime, which keeps the list of pinned addresses."""

import ctypes
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch

from adaptive_gnn.sampling import pinned


class Runtime:
    CUDARuntimeError = OSError

    def __init__(self):
        self.sizes = {}

    def holds(self, address):
        return any(start <= address < start + size for start, size in self.sizes.items())

    def hostRegister(self, start, size, flags):
        if any(other < start + size and start < other + n for other, n in self.sizes.items()):
            raise OSError("already registered")
        self.sizes[start] = size

    def hostUnregister(self, start):
        del self.sizes[start]

    def pointerGetAttributes(self, address):
        return SimpleNamespace(devicePointer=address if self.holds(address) else 0)


@contextmanager
def simulated_pinning(gpu=None):
    """With a simulated ``gpu``, the views of pinned memory claim to be on it."""
    fake, original = Runtime(), torch.as_tensor

    def as_tensor(owner, *args, **kwargs):
        if not isinstance(owner, pinned._Bytes):
            return original(owner, *args, **kwargs)
        layout = owner.__cuda_array_interface__
        memory = (ctypes.c_uint8 * layout["shape"][0]).from_address(layout["data"][0])
        memory.owner = owner
        view = torch.frombuffer(memory, dtype=torch.uint8)
        return gpu.marked(view, kwargs["device"]) if gpu else view

    def is_pinned(tensor):
        return tensor.is_cpu and fake.holds(tensor.untyped_storage().data_ptr())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pinned, "_runtime", lambda: fake)
        patch.setattr(pinned, "finish_reading", lambda device: None)
        patch.setattr(torch.cuda, "synchronize", lambda device: None)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch, "as_tensor", as_tensor)
        patch.setattr(torch.Tensor, "is_pinned", is_pinned)
        if gpu:
            patch.setattr(torch.cuda, "is_available", lambda: True)
            properties = SimpleNamespace(total_memory=2**30)
            patch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
        try:
            yield fake
        finally:
            for registration in pinned._registrations.copy():  # while this runtime is in place
                registration.release()
