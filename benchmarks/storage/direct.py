"""Many small direct reads in flight at once, through Linux's asynchronous I/O."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
from pathlib import Path

import numpy as np

_SYSCALLS = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}
_DEPTH, _ROUND = 512, 2**14
_IOCB_WORDS, _EVENT_WORDS = 8, 4


def _syscall(number: int, *arguments: int) -> int:
    call = ctypes.CDLL(None, use_errno=True).syscall
    call.restype = ctypes.c_long
    if (result := call(*map(ctypes.c_long, (number, *arguments)))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


class DirectFile:
    """Reads whole sectors, the smallest that the file system takes, each of them once a round."""

    def __init__(self, path: Path) -> None:
        setup, self._destroy, self._submit, self._collect = _SYSCALLS[platform.machine()]
        self._fd, context = os.open(path, os.O_RDONLY | os.O_DIRECT), np.zeros(1, np.int64)
        _syscall(setup, _DEPTH, context.ctypes.data)
        self._context, self._size = int(context[0]), path.stat().st_size
        self._buffer = np.frombuffer(mmap.mmap(-1, _ROUND * 4096), np.uint8)
        try:
            self.sector = os.preadv(self._fd, [self._buffer[:512].data], 512)
        except OSError:
            self.sector = 4096

    def close(self) -> None:
        _syscall(self._destroy, self._context)
        os.close(self._fd)

    def _read(self, sectors: np.ndarray) -> None:
        count = len(sectors)
        blocks = np.zeros((count, _IOCB_WORDS), np.int64)
        blocks[:, 0] = np.minimum(self._size - sectors * self.sector, self.sector)  # comes back
        blocks[:, 2] = self._fd << 32
        blocks[:, 3] = self._buffer.ctypes.data + np.arange(count) * self.sector
        blocks[:, 4], blocks[:, 5] = self.sector, sectors * self.sector
        pointers = blocks.ctypes.data + np.arange(count) * blocks.strides[0]
        events, sent, done = np.empty((count, _EVENT_WORDS), np.int64), 0, 0
        while done < count:
            if more := min(count - sent, _DEPTH - (sent - done)):
                sent += _syscall(self._submit, self._context, more, pointers[sent:].ctypes.data)
            least, into = min(sent - done, _DEPTH // 8), events[done:].ctypes.data
            done += _syscall(self._collect, self._context, least, sent - done, into, 0)
        if (events[:, 2] != events[:, 0]).any():
            raise OSError("a direct read failed or was short")

    def gather(self, offsets: np.ndarray, size: int) -> np.ndarray:
        """``[len(offsets), size]`` bytes. No item may cross the end of a sector."""
        out, order = np.empty((len(offsets), size), np.uint8), np.argsort(offsets)
        items = self._buffer.reshape(-1, size)
        for first in range(0, len(order), _ROUND):
            places = order[first : first + _ROUND]
            numbers, within = np.divmod(offsets[places], self.sector)
            sectors, slots = np.unique(numbers, return_inverse=True)
            self._read(sectors)
            out[places] = items[(slots * self.sector + within) // size]
        return out
