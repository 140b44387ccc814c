"""Where a hyperbatch waits until it is served: first in memory, and then in a nameless file."""

from __future__ import annotations

import errno
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

import xxhash

from adaptive_gnn.storage.format.files import drop_cached, open_direct, read_into, write_all
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE
from adaptive_gnn.storage.loading.memory import mapped, whole_pages
from adaptive_gnn.storage.loading.meter import Meter

_GROWTH = 2**28
"""Writes that lengthen a file cannot overlap, so it is lengthened ahead of them."""


class Piece(NamedTuple):
    at: int
    size: int
    checksum: int
    """Of the part that is in the file."""


class Spill:
    """Pieces are written from, and read into, buffers of whole pages that start on a page."""

    def __init__(self, in_memory: int, on_disk: int, folder: Path, meter: Meter) -> None:
        self.room, self.used = in_memory + on_disk, 0
        self._memory, self._on_disk = mapped(in_memory), on_disk
        self._folder, self._name, self._meter = folder, f"the spill file in {folder}", meter
        self._lock = threading.Lock()
        self._fd: int | None = None
        self._direct, self._length = False, 0

    def _open(self) -> int:
        fd, name = tempfile.mkstemp(prefix=".spill-", dir=self._folder)
        try:
            os.ftruncate(fd, PAGE)
            direct = open_direct(name, os.O_RDWR)
            self._direct = direct is not None
            return os.dup(fd) if direct is None else direct
        finally:
            os.close(fd)
            os.unlink(name)

    def _split(self, at: int, size: int) -> tuple[int, int]:
        """The bytes of a piece that are in memory, and where its rest starts in the file."""
        return min(max(len(self._memory) - at, 0), size), max(at - len(self._memory), 0)

    def write(self, buffer: Array, size: int) -> Piece:
        with self._lock:
            at, self.used = self.used, self.used + whole_pages(size)
            if self.used > self.room:
                raise OSError(errno.ENOSPC, "a hyperbatch outgrew spill_budget", self._name)
            if (needed := self.used - len(self._memory)) > self._length:
                if self._fd is None:
                    self._fd = self._open()
                    self._close = weakref.finalize(self, os.close, self._fd)
                self._length = min(needed + _GROWTH, self._on_disk)
                os.ftruncate(self._fd, self._length)
        kept, offset = self._split(at, size)
        self._memory[at : at + kept] = buffer[:kept]
        if kept < size:
            assert self._fd is not None
            with self._meter.timing("io_seconds"):
                write_all(self._fd, buffer[kept : whole_pages(size)], offset, self._name)
            self._meter.add(spill_bytes_written=whole_pages(size) - kept)
        return Piece(at, size, xxhash.xxh3_64_intdigest(buffer[kept:size].data))

    def read(self, piece: Piece, buffer: Array) -> Array:
        """The piece, in ``buffer`` unless it is in memory anyway."""
        kept, offset = self._split(piece.at, piece.size)
        if kept == piece.size:
            return self._memory[piece.at : piece.at + kept]
        assert self._fd is not None
        buffer[:kept], rest = (
            self._memory[piece.at :][:kept],
            buffer[kept : whole_pages(piece.size)],
        )
        try:
            with self._meter.timing("read_seconds", "io_seconds"):
                got = read_into(self._fd, rest, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._name) from None
        if not self._direct:
            drop_cached(self._fd, offset, got)
        self._meter.add(spill_bytes_read=got)
        checksum = xxhash.xxh3_64_intdigest(buffer[kept : piece.size].data)
        if got < len(rest) or checksum != piece.checksum:
            raise OSError(errno.EIO, "the disk gave back other bytes than it got", self._name)
        return buffer[: piece.size]

    def close(self) -> None:
        if self._fd is not None:
            self._close()
            self._fd = None
