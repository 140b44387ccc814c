"""Pieces of a stream, kept on disk to be read again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np


def write_at(file: IO[bytes], offset: int, array: np.ndarray) -> None:
    view = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    while view:
        count = os.pwrite(file.fileno(), view, offset)
        view, offset = view[count:], offset + count


def read_at(file: IO[bytes], offset: int, array: np.ndarray) -> np.ndarray:
    view = array.reshape(-1).view(np.uint8).data
    while view:
        if not (count := os.preadv(file.fileno(), [view], offset)):
            raise OSError("a temporary file of the conversion is shorter than was written")
        view, offset = view[count:], offset + count
    return array


class Spool:
    """Arrays or ``bytes``. They come back as they went in, any number of times."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, 0
        self._index: list[tuple[int, tuple[int, ...], np.dtype | None]] = []

    def __len__(self) -> int:
        return len(self._index)

    def append(self, piece: np.ndarray | bytes) -> None:
        array = np.frombuffer(piece, np.uint8) if isinstance(piece, bytes) else piece
        write_at(self._file, self._end, array)
        self._index.append((self._end, array.shape, array.dtype if array is piece else None))
        self._end += array.nbytes

    def extend(self, pieces: Iterable[np.ndarray | bytes]) -> Spool:
        for piece in pieces:
            self.append(piece)
        return self

    def __iter__(self) -> Iterator[Any]:
        for offset, shape, dtype in self._index:
            array = read_at(
                self._file, offset, np.empty(shape, np.uint8 if dtype is None else dtype)
            )
            yield array.tobytes() if dtype is None else array

    def close(self) -> None:
        self._file.close()
