"""The few facts about CUDA devices and streams that a launch needs, at the lowest host cost."""

from __future__ import annotations

from typing import NamedTuple

import torch

from adaptive_gnn.device import scope, streams
from cupy_kernels import runtime

KERNEL_DEVICE = "cuda"
"""The device type served by the CUDA kernels. Tests point it at their host emulator."""

_counters: dict[tuple[int, int], torch.Tensor] = {}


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
    """The raw stream, once it may read cached structure. Call it before any such read."""
    if device < 0:
        return 0
    stream: int = torch._C._cuda_getCurrentRawStream(device)
    if stream and (device, stream) not in streams.joined:
        streams.join(device)
    return stream


def is_captured_by_user(tensor: torch.Tensor) -> bool:
    """Whether work on it goes into a CUDA graph other than one of ``replay``."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing() and not scope.current()


def begin_building(device: int) -> None:
    """Call before queueing work whose result is cached."""
    if step := scope.current():
        step.prepare()
    if current_stream(device) and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a graph cannot be prepared while a CUDA graph is being captured: "
            "run the same step once before the capture"
        )


def _zeroed_counters(device: torch.device, stream: int, count: int) -> torch.Tensor:
    """A launch leaves them zero, so all launches that follow each other can share them.

    Those of a CUDA graph, or of a stream that is not PyTorch's, need not follow the others.
    """
    shared, key = _counters, (device.index, stream)
    if scope.active is not None and (step := scope.current()) and step.is_capture:
        shared = step.counters
    elif stream and (not streams.joined.get(key) or torch.cuda.is_current_stream_capturing()):
        return torch.zeros(count, dtype=torch.int32, device=device)
    counters = shared.get(key)
    if counters is None or counters.shape[0] < count:
        counters = shared[key] = torch.zeros(2 * count, dtype=torch.int32, device=device)
    return counters


def workspace(
    device: torch.device, stream: int, scratch_bytes: int, counters: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scratch memory and zeroed counters for one launch. Hold both until that is queued."""
    scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=device)
    return scratch, _zeroed_counters(device, stream, counters)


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
