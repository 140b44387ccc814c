"""Reads time, memory and the GPU's load. Nothing here waits for the GPU in a timed step."""

from __future__ import annotations

import sys
import warnings
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch.autograd import DeviceType, ProfilerConfig, ProfilerState
from torch.profiler import ProfilerActivity


class Mark(NamedTuple):
    """A moment on the host, and the same place in the GPU's queue."""

    time: float
    event: Any

    def until(self, later: Mark) -> float:
        if self.event is None or later.event is None:
            return later.time - self.time
        later.event.synchronize()
        return float(self.event.elapsed_time(later.event)) / 1e3


class Gauges:
    """Of the host, until ``gpu`` is set."""

    def __init__(self) -> None:
        self.gpu: torch.device | None = None
        self._stream: Any = None
        self._level: int | None = None
        self._trace: Any = None

    def use(self, gpu: torch.device) -> None:
        self.gpu, self._stream = gpu, torch.cuda.current_stream(gpu)

    def mark(self) -> Mark:
        if self.gpu is None:
            return Mark(perf_counter(), None)
        event = torch.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return Mark(perf_counter(), event)

    def is_capturing(self) -> bool:
        return self.gpu is not None and torch.cuda.is_current_stream_capturing()

    def wait(self) -> None:
        if self.gpu is not None:
            torch.cuda.synchronize(self.gpu)

    def reset_peak(self) -> None:
        if self.gpu is not None:
            torch.cuda.reset_peak_memory_stats(self.gpu)

    def peak(self) -> int | None:
        """Of a GPU's tensors since :meth:`reset_peak`, or of the whole process on the host."""
        if self.gpu is not None:
            return torch.cuda.max_memory_allocated(self.gpu)
        if sys.platform == "win32":
            return None
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def begin_counting(self) -> None:
        """The host's allocator tells only a profiler, and the script may have its own on."""
        if self.gpu is not None:
            self.reset_peak()
            self._level = torch.cuda.memory_allocated(self.gpu)
        elif not torch.autograd._profiler_enabled():
            shapes = stacks = flops = modules = False
            extras = torch._C._profiler._ExperimentalConfig()
            config = ProfilerConfig(ProfilerState.CPU, shapes, True, stacks, flops, modules, extras)
            torch.autograd._enable_profiler_legacy(config)
            self._level = 0

    def end_counting(self) -> tuple[int, int] | None:
        """By how many bytes the tensors have grown since :meth:`begin_counting`: now, at most."""
        before, self._level = self._level, None
        if before is None:
            return None
        if self.gpu is not None:
            now = torch.cuda.memory_allocated(self.gpu)
            return now - before, torch.cuda.max_memory_allocated(self.gpu) - before
        level = peak = 0
        for thread in torch.autograd._disable_profiler_legacy():
            for event in thread:
                level += event.cpu_memory_usage()
                peak = max(peak, level)
        return level, peak

    def begin_trace(self) -> None:
        if self._trace is None and not torch.autograd._profiler_enabled():
            self.wait()
            self._trace = torch.profiler.profile(activities=[ProfilerActivity.CUDA])
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._trace.start()

    def end_trace(self) -> float | None:
        """The seconds in which the GPU was at work. None if the driver allows no trace."""
        trace, self._trace = self._trace, None
        if trace is None:
            return None
        self.wait()
        trace.stop()
        work = [e.time_range for e in trace.events() or () if e.device_type == DeviceType.CUDA]
        return covered([(span.start, span.end) for span in work]) / 1e6 or None


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of their union."""
    total, reached = 0.0, -float("inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total
