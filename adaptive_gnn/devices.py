"""The few facts about CUDA devices and streams that a launch needs, at the lowest host cost."""

from __future__ import annotations

from typing import NamedTuple

import torch

from adaptive_gnn.replaying import scope
from cupy_kernels import runtime

KERNEL_DEVICE = "cuda"
"""The device type served by the CUDA kernels. Tests point it at their host emulator."""

_building: dict[int, int] = {}
_workspaces: dict[tuple[torch.device, int], Workspace] = {}
_KEPT_SCRATCH_BYTES = 2**24


class Gpu(NamedTuple):
    name: str
    capability: int
    sms: int
    l2_bytes: int


def describe(device: int | None) -> Gpu:
    if device is None or device < 0:
        return Gpu("host", 0, 1, 2**20)
    gpu = torch.cuda.get_device_properties(device)
    sms = gpu.multi_processor_count
    # PyTorch 2.4 does not tell the size of L2. An A100 or H100 has about this much.
    l2_bytes = getattr(gpu, "L2_cache_size", 0) or sms * 384 * 2**10
    return Gpu(gpu.name, 10 * gpu.major + gpu.minor, sms, l2_bytes)


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether the CPU back end serves this tensor."""
    return tensor.is_cpu and KERNEL_DEVICE != "cpu"


def is_under_autocast(tensor: torch.Tensor) -> bool:
    """Only CUDA's counts."""
    return tensor.is_cuda and torch.is_autocast_enabled("cuda")


def current_stream(device: int) -> int:
    """The raw stream, once it may read whatever structure another stream has built."""
    if device < 0:
        return 0
    stream: int = torch._C._cuda_getCurrentRawStream(device)
    if _building.get(device, stream) != stream and not torch.cuda.is_current_stream_capturing():
        torch.cuda.synchronize(device)
        _building.pop(device, None)
    return stream


def is_captured_by_user(tensor: torch.Tensor) -> bool:
    """Whether work on it goes into a CUDA graph other than one of ``replay``."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing() and not scope.current()


def begin_building(device: int) -> None:
    """Call before queueing work whose result is cached, since any stream may use that later."""
    if step := scope.current():
        step.prepare()
    if device < 0:
        return
    stream = current_stream(device)
    if stream and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a graph cannot be prepared while a CUDA graph is being captured: "
            "run the same step once before the capture"
        )
    _building[device] = stream


class Workspace:
    """Scratch memory, and counters that are zero before and after every launch."""

    def __init__(
        self, device: torch.device, scratch_bytes: int, counters: int | torch.Tensor
    ) -> None:
        if isinstance(counters, int):
            counters = torch.zeros(counters, dtype=torch.int32, device=device)
        self.scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=device)
        self.counters = counters
        self.scratch_bytes, self.num_counters = scratch_bytes, len(counters)
        self.addresses = (self.scratch.data_ptr(), counters.data_ptr())


def workspace(device: torch.device, stream: int, scratch_bytes: int, counters: int) -> Workspace:
    """For one launch. Those on one stream follow each other, so they share a small workspace.

    A CUDA graph may run on any stream, and so has its own.
    """
    shared = _workspaces
    if scope.active is not None and (step := scope.current()) and step.is_capture:
        shared = step.workspaces
    elif stream and torch.cuda.is_current_stream_capturing():
        return Workspace(device, scratch_bytes, counters)
    kept = shared.get((device, stream)) or Workspace(device, 0, 0)
    if kept.scratch_bytes >= scratch_bytes and kept.num_counters >= counters:
        return kept
    zeroed = kept.counters if kept.num_counters >= counters else 2 * counters
    if scratch_bytes <= _KEPT_SCRATCH_BYTES:
        kept = Workspace(device, max(kept.scratch_bytes, scratch_bytes), zeroed)
    elif zeroed is not kept.counters:
        kept = Workspace(device, kept.scratch_bytes, zeroed)
    shared[device, stream] = kept
    if kept.scratch_bytes >= scratch_bytes:
        return kept
    return Workspace(device, scratch_bytes, kept.counters)


def launch(kernel: runtime.Launch, device: int, blocks: int, stream: int, words: list[int]) -> None:
    if device < 0 or torch._C._cuda_getDevice() == device:
        kernel(blocks, stream, words)
    else:
        with torch.cuda.device(device):
            kernel(blocks, stream, words)


def wait(device: int, stream: int) -> None:
    if step := scope.current():
        step.prepare()
    if device < 0:
        return
    if torch._C._cuda_getDevice() == device:
        runtime.stream_waiter()(stream)
    else:
        torch.cuda.current_stream(device).synchronize()
