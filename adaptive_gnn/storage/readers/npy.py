"""NumPy's .npy and .npz files, by plain reads. A pickle in one is refused, never loaded."""

from __future__ import annotations

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from adaptive_gnn.storage.readers import sources
from adaptive_gnn.storage.readers.arrays import Array
from adaptive_gnn.storage.readers.sources import InputError

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class _Stored:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool
    start: int
    open: Opener
    open_seekable: Opener

    def array(self) -> Array:
        flipped = replace(self, shape=self.shape[::-1], by_column=not self.by_column)
        return Array(self.name, self.shape, self.dtype, self.read, flipped.array)

    def read(self, step: int) -> Iterator[np.ndarray]:
        count, row = self.shape[0], self.shape[1:]
        by_column = self.by_column and math.prod(row) > 1
        with (self.open_seekable if by_column else self.open)() as file:
            file.seek(self.start)
            for begin in range(0, count, step):
                size = min(step, count - begin)
                if not by_column:
                    yield self._take(file, size * math.prod(row)).reshape(size, *row)
                    continue
                columns = np.empty((math.prod(row), size), self.dtype)
                for index, column in enumerate(columns):
                    file.seek(self.start + (index * count + begin) * self.dtype.itemsize)
                    column[:] = self._take(file, size)
                yield columns.reshape(*row[::-1], size).T

    def _take(self, file: IO[bytes], count: int) -> np.ndarray:
        data = file.read(count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            raise InputError(f"{self.name} became shorter while it was read")
        return np.frombuffer(data, self.dtype)


def _describe(name: str, size: int, opener: Opener, open_seekable: Opener) -> Array:
    with opener() as file:
        try:
            if npy_format.read_magic(file) == (1, 0):
                shape, by_column, dtype = npy_format.read_array_header_1_0(file)
            else:
                shape, by_column, dtype = npy_format.read_array_header_2_0(file)
        except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise InputError(f"{name} is not a valid .npy file: {error}") from None
        start = file.tell()
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save plain arrays")
    expected = start + math.prod(shape) * dtype.itemsize
    if size != expected:
        raise InputError(
            f"{name} has {size:,} bytes, but {list(shape)} of {dtype} takes {expected:,}: "
            + ("it is truncated" if size < expected else "more was appended to it")
        )
    return _Stored(name, shape, dtype, by_column, start, opener, open_seekable).array()


def npy_array(path: Path) -> Array:
    def opener() -> IO[bytes]:
        return path.open("rb")

    return _describe(str(path), path.stat().st_size, opener, opener)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def npz_keys(path: Path) -> list[str]:
    with _archive(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def npz_array(path: Path, key: str, scratch: Path) -> Array:
    """An array that is not stored row by row is unpacked into ``scratch`` while it is read."""
    if key not in npz_keys(path):
        raise InputError(f"{path} holds no array called {key}")

    @contextmanager
    def opener() -> Iterator[IO[bytes]]:
        with _archive(path) as archive, archive.open(f"{key}.npy") as member:
            yield member

    @contextmanager
    def unpacked() -> Iterator[IO[bytes]]:
        with opener() as member, tempfile.TemporaryFile(dir=scratch) as copy:
            shutil.copyfileobj(member, copy, sources.PIECE_BYTES)
            yield copy

    with _archive(path) as archive:
        size = archive.getinfo(f"{key}.npy").file_size
    return _describe(f"{path} ({key})", size, opener, unpacked)
