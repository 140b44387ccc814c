"""Pieces of a stream, kept on disk to be read again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from adaptive_gnn.storage.format.files import read_into, write_all


def write_at(file: IO[bytes], offset: int, array: np.ndarray) -> None:
    write_all(file.fileno(), np.ascontiguousarray(array).reshape(-1).view(np.uint8), offset)


def read_at(file: IO[bytes], offset: int, array: np.ndarray) -> None:
    if read_into(file.fileno(), array.reshape(-1).view(np.uint8), offset) < array.nbytes:
        raise OSError("a temporary file of the conversion is shorter than was written")


class Spool:
    """Keeps arrays or ``bytes`` in a file, and yields them again any number of times."""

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
            array = np.empty(shape, np.uint8 if dtype is None else dtype)
            read_at(self._file, offset, array)
            yield array.tobytes() if dtype is None else array

    def close(self) -> None:
        self._file.close()
