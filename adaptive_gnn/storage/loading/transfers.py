"""Copies to the device through two pinned buffers, on a stream of its own.

On the CPU the same steps run without streams, which is how they are tested there.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.storage.format.integers import Array

_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}


class Transfers:
    """All work on the device, the cache's too, is on one stream, and so happens in order."""

    def __init__(self, device: torch.device, stage: int, row_size: int, cached_rows: int) -> None:
        self.device, self.stage, self._row_size = device, stage, row_size
        on_gpu = device.type == "cuda"
        self._stream = torch.cuda.Stream(device) if on_gpu else None
        self._word = next(dtype for size, dtype in _WORDS.items() if row_size % size == 0)
        with torch.inference_mode(False), self.streaming():
            self._cache = self.empty_rows(cached_rows)
            self._buffers = [
                torch.empty(stage, dtype=torch.uint8, device="cpu", pin_memory=on_gpu)
                for _ in range(2)
            ]
        self._sent: list[Any] = [None, None]
        self._turn, self._lock = 0, threading.Lock()

    def streaming(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._stream is None else torch.cuda.stream(self._stream)

    def mark(self) -> Any:
        return None if self._stream is None else self._stream.record_event()

    def hand_over(self, event: Any, tensors: Iterable[Tensor]) -> None:
        """Gives tensors to the caller's stream, which waits for them and may keep them."""
        if event is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(event)
            for tensor in tensors:
                tensor.record_stream(stream)

    def empty_rows(self, count: int) -> Tensor:
        shape = count, self._row_size // self._word.itemsize
        return torch.empty(shape, dtype=self._word, device=self.device)

    def _send(self, out: Tensor, fill: Callable[[Array], object]) -> None:
        """``fill`` writes the bytes of ``out`` into a pinned buffer."""
        with self._lock:
            turn = self._turn = 1 - self._turn
            if self._sent[turn] is not None:
                self._sent[turn].synchronize()
            buffer = self._buffers[turn][: out.nbytes]
            fill(buffer.numpy())
            out.view(-1).view(torch.uint8).copy_(buffer, non_blocking=True)
            self._sent[turn] = self.mark()

    def upload(self, array: Array) -> Tensor:
        source = array.reshape(-1).view(np.uint8)
        out = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=self.device)
        for first in range(0, len(source), self.stage):
            part = slice(first, first + self.stage)
            self._send(out.view(-1).view(torch.uint8)[part], partial(np.copyto, src=source[part]))
        return out

    def put_rows(self, out: Tensor, places: Tensor, fill: Callable[[Array], object]) -> None:
        """``out[places]`` gets the rows that ``fill`` writes, which must fit a buffer."""
        rows = self.empty_rows(len(places))
        self._send(rows, fill)
        out.index_copy_(0, places, rows)

    def copy_cached(self, out: Tensor, places: Array, slots: Array) -> None:
        step = max(4 * self.stage // self._row_size, 1)
        parts = (self.upload(index).long().split(step) for index in (places, slots))
        for some_places, some_slots in zip(*parts, strict=True):
            out.index_copy_(0, some_places, self._cache.index_select(0, some_slots))

    def cache_rows(self, slots: Array, rows: Array) -> None:
        with self.streaming():
            places = self.upload(slots)
            self.put_rows(self._cache, places, lambda to: np.copyto(to, rows[: len(to)]))
