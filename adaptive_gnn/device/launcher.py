"""Loads CUDA kernels, and launches them on PyTorch's current stream with PyTorch's memory."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device import devices, mode, scope, streams
from cupy_kernels import runtime
from cupy_kernels.source import Source

_counters: dict[tuple[int, int], Tensor] = {}


class Kernel(NamedTuple):
    run: runtime.Launch
    device: int


class Workspace(NamedTuple):
    """What a kernel needs to combine partial results: scratch memory, and zeroed counters."""

    position: int
    """Of their two addresses among its words."""
    device: torch.device
    scratch_bytes: int
    counters: int


@lru_cache(maxsize=8192)
def load(write: Callable[..., Source], device: int, *settings: Any) -> Kernel:
    """The kernel whose text is ``write(*settings)``. That gets each dtype by its name."""
    return Kernel(runtime.load(source_of(write, *settings), device), device)


def source_of(write: Callable[..., Source], *settings: Any) -> Source:
    named = [str(s).removeprefix("torch.") if isinstance(s, torch.dtype) else s for s in settings]
    return write(*named)


def launch(
    kernel: Kernel,
    blocks: int,
    words: list[int],
    space: Workspace | None = None,
    takes_padding: bool = False,
) -> None:
    """``words`` are the fields of the kernel's ``Args``, in order.

    One that ``takes_padding`` mixes rows only along edges, or has :func:`summable` operands.
    """
    if scope.active and (step := scope.padded()):
        step.padding.addresses.update(words)
        if not takes_padding:
            step.obstruct(scope.UNPADDED.format("a search, a sampler or another of our kernels"))
    run, device = kernel
    stream = devices.current_stream(device)
    if space is not None and space.counters:
        # Threads share the default stream, so the scratch is this call's own.
        scratch = torch.empty(space.scratch_bytes, dtype=torch.uint8, device=space.device)
        counters = _zeroed_counters(space.device, stream, space.counters)
        words[space.position : space.position + 2] = scratch.data_ptr(), counters.data_ptr()
    enqueue(run, device, blocks, stream, words)


def enqueue(run: runtime.Launch, device: int, blocks: int, stream: int, words: list[int]) -> None:
    if device < 0 or torch._C._cuda_getDevice() == device:
        run(blocks, stream, words)
    else:
        with torch.cuda.device(device):
            run(blocks, stream, words)


def _zeroed_counters(device: torch.device, stream: int, count: int) -> Tensor:
    """A launch leaves them zero, so all launches that follow each other can share them.

    Those of a CUDA graph, or of a stream that is not PyTorch's, need not follow the others.
    """
    shared, key = _counters, (device.index, stream)
    if (step := mode.replayed_step()) and step.is_capture:
        shared = step.counters
    elif stream and (not streams.joined.get(key) or mode.is_capturing(device.index)):
        return torch.zeros(count, dtype=torch.int32, device=device)
    counters = shared.get(key)
    if counters is None or counters.shape[0] < count:
        counters = shared[key] = torch.zeros(2 * count, dtype=torch.int32, device=device)
    return counters


def wait(device: int) -> None:
    """Until the current stream has run dry."""
    if step := mode.replayed_step():
        step.prepare()
    if device < 0:
        return
    if torch._C._cuda_getDevice() == device:
        runtime.stream_waiter()(devices.current_stream(device))
    else:
        torch.cuda.current_stream(device).synchronize()


@lru_cache(maxsize=256)
def as_words(numbers: tuple[float, ...]) -> tuple[int, ...]:
    """The bits of doubles."""
    return struct.unpack(f"{len(numbers)}q", struct.pack(f"{len(numbers)}d", *numbers))


def address_of(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def addresses_of(tensors: Sequence[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def readable(tensor: Tensor, alignment: int = 16) -> Tensor:
    """The tensor, or a copy if its values are not simply those at its address."""
    address = tensor.data_ptr()
    if tensor._is_zerotensor():  # autograd's placeholder for a gradient of zero
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if not address:
        raise RuntimeError("an operand has no memory; was its storage freed?")
    if address % alignment or not tensor.is_contiguous() or tensor.is_neg():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


def summable(tensor: Tensor) -> Tensor:
    """As :func:`readable`, with zeros in any rows by which ``replay`` has padded it."""
    tensor = readable(tensor)
    step = scope.active and scope.padded()
    return step.padding.cleared(tensor) if step else tensor
