"""A CUDA graph for the host: it records ATen calls and kernel launches, and runs them again.

Like the real one it freezes Python state and addresses, counts no edits, leaves the results of a
capture uncomputed, and keeps no older memory alive: it fails where the real one would read garbage.
"""

import sys
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from adaptive_gnn.device import launcher

__name__ = "adaptive_gnn.stand_in"  # or its code would count as part of the step

ELSEWHERE = torch.int16
"""Tensors of this type count as being on the host."""


def mapped(tree, kind, function):
    if isinstance(tree, list | tuple):
        return [mapped(item, kind, function) for item in tree]
    if isinstance(tree, dict):
        return {key: mapped(item, kind, function) for key, item in tree.items()}
    return function(tree) if isinstance(tree, kind) else tree


def tensors_in(tree):
    found = []
    mapped(tree, torch.Tensor, found.append)
    return [tensor for tensor in found if not tensor.is_meta]


def as_bytes(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def alive(reference):
    storage = reference()
    assert storage is not None, "the graph points at freed memory"
    return storage


class Address:
    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.place = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        return torch.empty(0, dtype=self.dtype).set_(alive(self.storage), *self.place)


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.work, self.pool, self.constants, self.originals = [], {}, [], {}
        self.read_by_kernels = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = {
            id(s): s for t in tensors_in((args, kwargs)) if (s := t.untyped_storage()) is not None
        }
        if func is torch.ops.aten.lift_fresh.default:
            self.constants += given.values()
        for key, storage in given.items():
            if key not in self.pool and key not in self.originals:
                self.originals[key] = storage, as_bytes(storage).clone()
        is_assertion = func.overloadpacket is torch.ops.aten._assert_async
        result = None if is_assertion else func(*args, **kwargs)
        made = [t for t in tensors_in(result) if id(t.untyped_storage()) not in given]
        self.pool.update((id(t.untyped_storage()), t.untyped_storage()) for t in made)
        acts = func._schema.is_mutable or is_assertion
        if func.namespace == "aten" and (made or acts):
            call = mapped((args, kwargs), torch.Tensor, Address)
            outputs = [
                Address(t) if any(t is m for m in made) else None for t in tensors_in(result)
            ]
            self.work.append(lambda: self.run(func, call, outputs))
        return result

    def run(self, func, call, outputs):
        args, kwargs = mapped(call, Address, Address.tensor)
        for output, value in zip(outputs, tensors_in(func(*args, **kwargs)), strict=True):
            if output is not None and func is not torch.ops.aten.empty_strided.default:
                output.tensor().copy_(value)

    def launch(self, kernel, device, blocks, stream, words):
        for holder in sys._getframe(2).f_locals.values():  # the plan and its arrays
            arrays = tensors_in(getattr(holder, "_arrays", ()))
            self.read_by_kernels += [weakref.ref(array.untyped_storage()) for array in arrays]
        self.work.append(lambda: kernel(blocks, stream, words))
        kernel(blocks, stream, words)

    def undo(self):
        for storage, original in self.originals.values():
            as_bytes(storage).copy_(original)
        for storage in self.pool.values():
            as_bytes(storage).fill_(255)
        self.originals.clear()

    def take_turn(self):
        pass

    def replay(self):
        for reference in self.read_by_kernels:
            alive(reference)
        with torch.no_grad():
            for piece in self.work:
                piece()


class StandIn:
    warning_of_waits = nullcontext

    def is_available(self):
        return True

    def is_capturing(self):
        return False

    def current_device(self):
        return 0

    def current_streams(self):
        return []

    def clock(self):
        return 0.0

    def holds(self, tensor):
        return tensor.is_cpu and tensor.dtype != ELSEWHERE

    def record(self, run, device):
        recording, draws = Recording(), torch.get_rng_state()
        try:
            with pytest.MonkeyPatch.context() as patch, recording:
                patch.setattr(launcher, "enqueue", recording.launch)
                run()
        finally:
            recording.undo()
            torch.set_rng_state(draws)
        return recording
