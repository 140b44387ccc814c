"""What a conversion may use: its memory budget, its scratch files and its progress bar."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from tqdm import tqdm

from adaptive_gnn.storage.format.files import read_into, write_all
from adaptive_gnn.storage.readers.sources import InputError
from adaptive_gnn.storage.sizes import format_size

T = TypeVar("T")

MOST_NODES = 2**31 - 1
# How many ids one NumPy call works on, so that its temporaries stay small and in cache.
STEP = 1 << 16

_NODE_BYTES = 32
# The writer, the pieces in flight, what the allocator keeps, and the first STEP nodes.
_FIXED_BYTES = 48 << 20
_LEAST_SORT_BYTES = 16 << 20
_ROWS_IN_FLIGHT = 8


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


def spans(count: int) -> Iterator[slice]:
    return (slice(begin, min(begin + STEP, count)) for begin in range(0, count, STEP))


class Workspace(ExitStack):
    def __init__(self, budget: int, scratch: Path, progress: bool) -> None:
        super().__init__()
        self._budget, self._scratch, self._progress = budget, scratch, progress
        self._reserved = _FIXED_BYTES
        self.sort_bytes = _LEAST_SORT_BYTES

    def reserve(self, reader_bytes: int, row_bytes: int) -> None:
        self._reserved += reader_bytes + _ROWS_IN_FLIGHT * (row_bytes >> 16 << 16)

    def require(self, num_nodes: int | None) -> None:
        """Refuses a budget that is too small. Call it again once the nodes are counted."""
        if (num_nodes or 0) > MOST_NODES:
            raise InputError(f"a store holds up to {MOST_NODES:,} nodes, got {num_nodes:,}")
        held = self._reserved + _NODE_BYTES * max((num_nodes or 0) - STEP, 0)
        least = math.ceil((held + _LEAST_SORT_BYTES) / 2**20) << 20
        if self._budget < least:
            more = f" and, past {STEP:,} nodes, {_NODE_BYTES} bytes a node" * (num_nodes is None)
            raise InputError(
                f"the memory budget is too small: this conversion needs at least "
                f"{format_size(least)}{more}; got {self._budget:,} bytes"
            )
        self.sort_bytes = self._budget - held

    def file(self) -> IO[bytes]:
        """A scratch file without a name, so that it is gone with the process however that ends."""
        return self.enter_context(tempfile.TemporaryFile(buffering=0, dir=self._scratch))

    def spool(self) -> Spool:
        return Spool(self.file())

    def track(
        self,
        pieces: Iterable[T],
        stage: str,
        total: int | None,
        size: Callable[[Any], int] = len,
    ) -> Iterator[T]:
        if not self._progress:
            yield from pieces
            return
        bar = tqdm(desc=stage, total=total, unit="", unit_scale=True, leave=False, delay=0.3)
        self.callback(bar.close)
        for piece in pieces:
            yield piece
            bar.update(size(piece))
        bar.close()
