"""Memory that goes back to the system the moment it is freed, which malloc does not promise."""

from __future__ import annotations

import mmap
import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE

_SMALL = 2**16


def whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


def _mapping(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # direct reads into huge pages need far fewer requests
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def mapped(count: int, dtype: Any = np.uint8) -> Array:
    """Zeros that start on a page, and take memory only once they are written."""
    return np.frombuffer(_mapping(count * np.dtype(dtype).itemsize), dtype, count)


def release(array: Array, kept: int) -> None:
    """Gives back the memory of a mapped array beyond its first entries."""
    view: Any = array.base
    # The system's pages may be larger than a store's, as on ARM.
    if (begin := -(-kept * array.itemsize // mmap.PAGESIZE) * mmap.PAGESIZE) < array.nbytes:
        view.obj.madvise(mmap.MADV_DONTNEED, begin)


def output(count: int, dtype: Any = np.uint8) -> Array:
    """Memory for a tensor that the user may keep. Small ones must not use up the mappings."""
    small = count * np.dtype(dtype).itemsize < _SMALL
    return np.empty(count, dtype) if small else mapped(count, dtype)


def carve(memory: Array, *parts: tuple[int, Any]) -> list[Array]:
    """Consecutive arrays in ``memory``, each of a count and a dtype, and 8-byte aligned."""
    arrays, at = [], 0
    for count, dtype in parts:
        size = count * np.dtype(dtype).itemsize
        arrays.append(np.frombuffer(memory.data, dtype, count, at))
        at += -(-size // 8) * 8
    return arrays


class Recycler:
    """Lends buffers of up to ``largest`` bytes, and takes each back when its last view dies."""

    def __init__(self, largest: int, most: int) -> None:
        self.changed = threading.Condition()
        self._largest, self._most, self._lent = largest, most, 0
        self._free: list[mmap.mmap] = []

    @property
    def has_room(self) -> bool:
        return self._lent < self._most

    def lend(self, size: int) -> Array:
        with self.changed:
            memory = self._free.pop() if self._free else None
            if memory is None or len(memory) < size:
                memory = _mapping(max(min(size + size // 8, self._largest), size))
            array = np.frombuffer(memory, np.uint8, size)
            weakref.finalize(array, self._take_back, memory).atexit = False
            self._lent += 1
        return array

    def _take_back(self, memory: mmap.mmap) -> None:
        with self.changed:
            self._lent -= 1
            if self._lent + len(self._free) < self._most:
                self._free.append(memory)
            self.changed.notify_all()

    def clear(self) -> None:
        with self.changed:
            self._free.clear()
