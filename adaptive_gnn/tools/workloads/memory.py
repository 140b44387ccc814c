"""Peak GPU memory, as PyTorch's allocator counts it."""

from __future__ import annotations

import gc

import torch

_LARGE_CACHE = 4 << 30


class MemoryMeter:
    """Counts `inputs` bytes plus all that is allocated after it was made. On a CPU, gives None."""

    def __init__(self, device: torch.device, inputs: int) -> None:
        self._device = device if device.type == "cuda" else None
        self._unrelated = 0
        if self._device:
            # Large cached blocks, once split, could make a step fail that would fit.
            if torch.cuda.memory_reserved(device) > _LARGE_CACHE:
                gc.collect()
                torch.cuda.empty_cache()
            self._unrelated = torch.cuda.memory_allocated(device) - inputs

    def reset_peak(self) -> None:
        if self._device:
            torch.cuda.reset_peak_memory_stats(self._device)

    def peak(self) -> int | None:
        if not self._device:
            return None
        return torch.cuda.max_memory_allocated(self._device) - self._unrelated

    def held(self) -> int | None:
        if not self._device:
            return None
        return torch.cuda.memory_allocated(self._device) - self._unrelated
