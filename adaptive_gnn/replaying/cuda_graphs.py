"""All that replay asks of CUDA. Tests put a stand-in in the place of ``backend``."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import mode
from adaptive_gnn.replaying import bystanders

WAIT_WARNING = "called a synchronizing CUDA operation"
_RARE_PRIORITY = -2
"""PyTorch hands out the same 32 streams of a priority in turn, and a capture takes in whatever
another thread puts on its stream."""


class _Pool:
    """The memory of all graphs on one device. They can share it since they never run at the same
    time, and since whatever outlives a replay is copied out of it.

    The stream is the pool's own, so that cuBLAS puts that stream's workspace in the pool as well.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.handle = device, torch.cuda.graph_pool_handle()
        self.capture_stream = torch.cuda.Stream(device, priority=_RARE_PRIORITY)
        self.last_stream = torch.cuda.current_stream(device)
        self.last_raw_stream = self.last_stream.cuda_stream
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def take_turn(self) -> None:
        if torch._C._cuda_getCurrentRawStream(self.device.index) != self.last_raw_stream:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_stream(self.last_stream)
            self.last_stream, self.last_raw_stream = stream, stream.cuda_stream


class Recording:
    def __init__(self, graph: Any, pool: _Pool) -> None:
        self.replay: Callable[[], None] = graph.replay
        self._pool, self._streams = pool, {torch._C._cuda_getCurrentRawStream(pool.device.index)}
        self.storages: list[Any] = []
        """Memory from outside the pool, which must not be reused while a replay is queued."""

    def take_turn(self) -> None:
        """Call before touching the graph's inputs."""
        pool = self._pool
        pool.take_turn()
        if pool.last_raw_stream not in self._streams:
            self._streams.add(pool.last_raw_stream)
            for storage in self.storages:
                if storage.device == pool.device:
                    blank = torch.empty(0, dtype=torch.uint8, device=pool.device)
                    blank.set_(storage).record_stream(pool.last_stream)


class Cuda:
    def __init__(self) -> None:
        self._pools: dict[torch.device, _Pool] = {}
        self._broken: list[Any] = []
        """PyTorch's allocators may still point at a graph whose capture CUDA has refused."""

    is_available = staticmethod(cache(torch.cuda.is_available))

    def is_capturing(self) -> bool:
        return torch.cuda.is_initialized() and mode.is_capturing()

    def current_device(self) -> int:
        return torch._C._cuda_getDevice() if torch.cuda.is_initialized() else 0

    def current_streams(self) -> list[int]:
        count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        return list(map(torch._C._cuda_getCurrentRawStream, range(count)))

    def clock(self) -> float:
        """Once the current stream has run dry."""
        torch.cuda.current_stream().synchronize()
        return perf_counter()

    def holds(self, tensor: Tensor) -> bool:
        return tensor.is_cuda

    @contextmanager
    def warning_of_waits(self) -> Iterator[None]:
        if not torch.cuda.is_initialized():
            yield
            return
        before = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode(before or "warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)

    def record(self, run: Callable[[], None], device: torch.device) -> Recording:
        """Captures the kernels of ``run`` and runs none of them."""
        bystanders.check_draws(device)
        pool = self._pools.get(device)
        living = list(pool.graphs) if pool else []  # the handle is good only while one lives
        if pool is None or not living:
            pool = self._pools[device] = _Pool(device)
        graph, callers_device = torch.cuda.CUDAGraph(), torch.cuda.current_device()
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()  # the pool cannot take over what the warm-up has left
        try:
            with torch.cuda.stream(pool.capture_stream):
                _begin(graph, pool.handle)
                try:
                    with torch.cuda.device(callers_device):
                        run()
                finally:
                    self._end(graph, pool)
        finally:
            torch.cuda.synchronize(device)
        pool.graphs.add(graph)
        return Recording(graph, pool)

    def _end(self, graph: Any, pool: _Pool) -> None:
        try:
            _end_quietly(graph)
        except RuntimeError:
            self._broken.append(graph)
            del self._pools[pool.device]
            _recover(pool)
            raise


def _begin(graph: Any, handle: Any) -> None:
    with torch.inference_mode(False):  # the generator makes tensors here that every graph edits
        graph.capture_begin(pool=handle, capture_error_mode="thread_local")


def _end_quietly(graph: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        graph.capture_end()


def _recover(pool: _Pool) -> None:
    """After a refused capture, PyTorch's allocator and generator go on as if it were under way.
    The first is told directly, and the second by a capture that succeeds."""
    for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):
        with suppress(AttributeError, RuntimeError):
            getattr(torch._C, name)(pool.device.index, pool.handle)
    with suppress(RuntimeError):  # this collects the error that CUDA still has to report
        torch.zeros(1, device=pool.device).add_(1)
    empty = torch.cuda.CUDAGraph()
    _begin(empty, torch.cuda.graph_pool_handle())
    _end_quietly(empty)


backend = Cuda()
