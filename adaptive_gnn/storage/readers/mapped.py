"""Copies from a memory-mapped array without keeping its pages resident."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

_MAPS = Path("/proc/self/maps")
# Unlike MADV_DONTNEED, this keeps what was written to a private mapping.
_MADV_PAGEOUT = 21


def page_releaser(array: np.ndarray) -> Callable[[], None] | None:
    """A function that gives back the touched pages of ``array``, if a file backs it.

    The kernel is asked, since a tensor or a view no longer knows that it came from a memmap.
    """
    if not array.size or not _MAPS.exists():
        return None
    address = array.ctypes.data
    for line in _MAPS.read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        begin, end = (int(bound, 16) for bound in span.split(b"-"))
        is_device = b" /dev/" in line and b" /dev/shm/" not in line  # as pinned memory may be
        if begin <= address < end and inode != b"0" and not is_device:
            advice = mmap.MADV_DONTNEED if permissions.endswith(b"s") else _MADV_PAGEOUT
            madvise = ctypes.CDLL(None).madvise
            madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
            madvise.restype = None
            return lambda: madvise(begin, end - begin, advice)
    return None


def copy_releasing(view: np.ndarray, release: Callable[[], None], span: int) -> np.ndarray:
    """A contiguous copy, made in parts that each lie within about ``span`` bytes of the file."""
    copy = np.empty(view.shape, view.dtype)

    def fill(target: np.ndarray, part: np.ndarray) -> None:
        extents = [
            (size - 1) * abs(step) for size, step in zip(part.shape, part.strides, strict=True)
        ]
        if sum(extents) <= span or not part.size:
            target[...] = part
            release()
            return
        axis = max(range(part.ndim), key=lambda i: abs(part.strides[i]) * (part.shape[i] > 1))
        halves = (np.array_split(array, 2, axis) for array in (target, part))
        for half in zip(*halves, strict=True):
            fill(*half)

    fill(copy, view)
    return copy
