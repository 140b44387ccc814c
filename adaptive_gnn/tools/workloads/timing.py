"""Wall time with a synchronisation at each end, so that host overhead counts."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch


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
