"""What a call costs: wall time, which includes the host's overhead, and peak GPU memory."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

_LARGE_CACHE = 4 << 30


@dataclass(frozen=True)
class Timing:
    """The median and the quartiles of `samples` measurements, in milliseconds."""

    ms: float
    low_ms: float
    high_ms: float
    samples: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Timing:
        median, low, high = np.quantile(seconds, [0.5, 0.25, 0.75]) * 1e3
        return cls(float(median), float(low), float(high), len(seconds))


def time_once(call: Callable[[], object], device: torch.device) -> float:
    """Seconds from an idle device until the work that `call` started is done."""
    _synchronize(device)
    start = time.perf_counter()
    call()
    _synchronize(device)
    return time.perf_counter() - start


def repeat_for(seconds: float, measure: Callable[[], float]) -> list[float]:
    """Call `measure` for about `seconds`: three times at least, or twice if it is very slow."""
    start = time.perf_counter()
    samples = [measure(), measure()]
    if time.perf_counter() - start < max(4 * seconds, 0.5):
        samples.append(measure())
    while time.perf_counter() - start < seconds:
        samples.append(measure())
    return samples


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


class MemoryMeter:
    """The `inputs` bytes plus all that PyTorch allocates after it was made. None on a CPU."""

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
