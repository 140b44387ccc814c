"""NumPy's .npy and .npz files, whole or in pieces. A pickle in one is refused, never loaded.

They are read, not mapped, so that on any system only the piece in hand takes memory.
"""

from __future__ import annotations

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from adaptive_gnn.storage.readers.sources import InputError, refusing

_BAD_HEADER = ValueError, SyntaxError, TypeError, tokenize.TokenError
_BAD_ARCHIVE = EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error


@dataclass(frozen=True)
class SavedArray:
    """A .npy file, or a member of an .npz archive. Its values begin at the byte ``start``."""

    name: str
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    start: int
    open: Callable[[], IO[bytes]]
    scratch: Path | None = None  # where a member is unpacked if it must be read out of order
    bits_of = None

    def transposed(self) -> SavedArray:
        return replace(self, shape=self.shape[::-1], by_column=not self.by_column)

    def whole(self) -> np.ndarray:
        """The array as it was saved."""
        with self._opened() as file:
            return npy_format.read_array(file, allow_pickle=False)

    def read(self, step: int) -> Iterator[np.ndarray]:
        count, row = self.shape[0], self.shape[1:]
        by_column = self.by_column and math.prod(row) > 1
        with self._opened() as file, ExitStack() as stack:
            file.read(self.start)  # after a seek, zipfile may skip the member's checksum
            if by_column and self.scratch:
                member, file = file, stack.enter_context(tempfile.TemporaryFile(dir=self.scratch))
                file.seek(self.start)
                shutil.copyfileobj(member, file)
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

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with refusing(_BAD_ARCHIVE, f"{self.name} is damaged"), self.open() as file:
            yield file

    def _take(self, file: IO[bytes], count: int) -> np.ndarray:
        data = file.read(count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            raise InputError(f"{self.name} became shorter while it was read")
        return np.frombuffer(data, self.dtype)


def _describe(name: str, size: int, opener: Callable[[], IO[bytes]]) -> SavedArray:
    with opener() as file, refusing(_BAD_HEADER, f"{name} is not a valid .npy file"):
        if npy_format.read_magic(file) == (1, 0):
            shape, by_column, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, by_column, dtype = npy_format.read_array_header_2_0(file)
        start = file.tell()
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save plain arrays")
    expected = start + math.prod(shape) * dtype.itemsize
    if size != expected:
        raise InputError(
            f"{name} has {size:,} bytes, but {list(shape)} of {dtype} takes {expected:,}: "
            + ("it is truncated" if size < expected else "more was appended to it")
        )
    return SavedArray(name, shape, by_column, dtype, start, opener)


def npy_array(path: Path) -> SavedArray:
    return _describe(str(path), path.stat().st_size, lambda: path.open("rb"))


def npz_arrays(path: Path, scratch: Path | None = None) -> dict[str, Callable[[], SavedArray]]:
    """For each key, what opens its array. One that is never opened may hold anything."""

    def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
        with zipfile.ZipFile(path) as archive:
            return archive.open(member)  # which keeps the file open

    def describe(key: str, member: zipfile.ZipInfo) -> SavedArray:
        name = f"{path} ({key})"
        with refusing(_BAD_ARCHIVE, f"{name} is damaged"):
            array = _describe(name, member.file_size, partial(open_member, member))
        return replace(array, scratch=scratch)

    fault = f"{path} is not an .npz archive, or is damaged"
    with refusing(_BAD_ARCHIVE, fault), zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    # NumPy writes no comments. One wrong length makes a comment of all later entries.
    if any(member.comment for member in members.values()):
        raise InputError(f"{fault}: its list of keys breaks off")
    return {key: partial(describe, key, member) for key, member in members.items()}
