"""The few facts about CUDA devices and streams that a launch needs, at the lowest host cost."""

from __future__ import annotations

from typing import NamedTuple

import torch

from adaptive_gnn.device import mode, streams

KERNEL_DEVICE = "cuda"
"""The device type served by the CUDA kernels. Tests point it at their host emulator."""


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
    """Whether CUDA's autocast applies to this tensor."""
    return tensor.is_cuda and torch.is_autocast_enabled("cuda")


def current_stream(device: int) -> int:
    """The raw stream, once it may read cached structure. Call it before any such read."""
    if device < 0:
        return 0
    stream: int = torch._C._cuda_getCurrentRawStream(device)
    if stream and (device, stream) not in streams.joined:
        streams.join(device)
    return stream


def begin_building(device: int) -> None:
    """Call before queueing work whose result is cached."""
    if step := mode.replayed_step():
        step.prepare()
    if current_stream(device) and mode.is_capturing(device):
        raise RuntimeError(
            "a graph cannot be prepared while a CUDA graph is being captured: "
            "run the same step once before the capture"
        )
