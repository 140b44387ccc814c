"""Where mini-batches wait until they are served: first in memory, and then in a nameless file."""

from __future__ import annotations

import errno
import heapq
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import xxhash

from adaptive_gnn.storage.format.files import drop_cached, open_direct, read_into, write_all
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE
from adaptive_gnn.storage.loading.budget import local_processes
from adaptive_gnn.storage.loading.crew import Signals
from adaptive_gnn.storage.loading.memory import mapped, whole_pages
from adaptive_gnn.storage.loading.meter import Meter

_MOUNTS = Path("/proc/self/mountinfo")
_LARGE_TEMPORARY = "/var/tmp"

_GROWTH = 2**28
"""Writes that lengthen a file cannot overlap, so it is lengthened ahead of them."""


def _is_in_memory(folder: Path | str) -> bool:
    try:
        device, mounts = os.stat(folder).st_dev, _MOUNTS.read_bytes().splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    kinds = (line.partition(b" - ")[2] for line in mounts if line.split()[2] == number)
    return any(kind.startswith((b"tmpfs ", b"ramfs ")) for kind in kinds)


def find_spill(store: Path, folder: str | os.PathLike[str] | None) -> tuple[Path, int]:
    """The spill's folder, and its default budget: this process's share of half the free space."""
    if folder is None and os.access(store, os.W_OK):
        folder = store
    elif folder is None:
        # Many systems keep /tmp in memory, where a spill would break the memory budget unseen.
        temporary = tempfile.gettempdir(), _LARGE_TEMPORARY
        disks = (each for each in temporary if os.access(each, os.W_OK) and not _is_in_memory(each))
        if (folder := next(disks, None)) is None:
            return Path(temporary[0]), 0
    path = Path(folder).absolute()
    if not path.is_dir():
        raise NotADirectoryError(f"spill_dir must be an existing folder, got {str(path)!r}")
    if not os.access(path, os.W_OK):
        raise PermissionError(f"spill_dir must be writable, got {str(path)!r}")
    return path, shutil.disk_usage(path).free // (2 * local_processes())


@dataclass
class Shelf:
    """The slabs of one mini-batch, which one thread at a time fills from the start."""

    slabs: list[int] = field(default_factory=list)
    used: int = 0


class Piece(NamedTuple):
    shelf: Shelf
    at: int
    size: int
    checksum: int | None
    """Of its bytes, or None if all of them are in memory."""


class Spill:
    """Space is lent in slabs, so that a hyperbatch can take what the one before gives back.

    Pieces are written from, and read into, buffers of whole pages that start on a page.
    """

    def __init__(
        self, in_memory: int, on_disk: int, slab: int, folder: Path, meter: Meter, signals: Signals
    ) -> None:
        """Takes room in memory and on disk, each a multiple of ``slab`` bytes."""
        self.room, self.used, self.slab = in_memory + on_disk, 0, slab
        """``used`` is what the hyperbatch in preparation holds."""
        self._memory, self._on_disk = mapped(in_memory), on_disk
        self._folder, self._name, self._meter = folder, f"the spill file in {folder}", meter
        self._signals, self._growing = signals, threading.Lock()
        self._returned: list[int] = []
        self._fresh = 0
        self._fd: int | None = None
        self._direct, self._length = False, 0

    def _open(self) -> int:
        with tempfile.NamedTemporaryFile(prefix=".spill-", dir=self._folder) as file:
            file.truncate(PAGE)
            direct = open_direct(file.name, os.O_RDWR)
            self._direct = direct is not None
            return os.dup(file.fileno()) if direct is None else direct

    def _take_slab(self) -> int:
        """The lowest that is free. If none is, one comes when a mini-batch has been served."""
        with self._signals.changed:
            self.used += self.slab
            if self.used > self.room:
                raise OSError(errno.ENOSPC, "a hyperbatch outgrew spill_budget", self._name)
            self._signals.wait_for(lambda: self._returned or self._fresh < self.room)
            if self._returned:
                return heapq.heappop(self._returned)
            at, self._fresh = self._fresh, self._fresh + self.slab
        with self._growing:
            if (needed := at + self.slab - len(self._memory)) > self._length:
                if self._fd is None:
                    self._fd = self._open()
                    self._close = weakref.finalize(self, os.close, self._fd)
                self._length = min(needed + _GROWTH, self._on_disk)
                os.ftruncate(self._fd, self._length)
        return at

    def free(self, shelf: Shelf) -> None:
        """Takes back the shelf of a mini-batch that has been served."""
        with self._signals.changed:
            while shelf.slabs:
                heapq.heappush(self._returned, shelf.slabs.pop())
            self._signals.changed.notify_all()

    def discard(self, shelves: Iterable[Shelf]) -> None:
        """Takes back the shelves of mini-batches that are left to a later hyperbatch."""
        for shelf in shelves:
            self.used -= self.slab * len(shelf.slabs)
            self.free(shelf)

    def growth(self, shelf: Shelf, size: int) -> int:
        """By how much ``used`` rises if so many bytes, in whole pages, are added."""
        return (-(-(shelf.used + size) // self.slab) - len(shelf.slabs)) * self.slab

    def _extents(self, shelf: Shelf, at: int, size: int) -> Iterator[tuple[slice, int]]:
        """Parts of a piece, and where each lies, counting the memory and then the file."""
        done, padded = 0, whole_pages(size)
        while done < padded:
            number, skipped = divmod(at + done, self.slab)
            count = min(self.slab - skipped, padded - done)
            yield slice(done, done + count), shelf.slabs[number] + skipped
            done += count

    def write(self, shelf: Shelf, buffer: Array, size: int) -> Piece:
        for _ in range(self.growth(shelf, whole_pages(size)) // self.slab):
            shelf.slabs.append(self._take_slab())
        at, shelf.used, written = shelf.used, shelf.used + whole_pages(size), 0
        for part, place in self._extents(shelf, at, size):
            data = buffer[part]
            if place < len(self._memory):
                self._memory[place : place + len(data)] = data
                continue
            assert self._fd is not None
            with self._meter.timing("io_seconds"):
                write_all(self._fd, data, place - len(self._memory), self._name)
            written += len(data)
        self._meter.add(spill_bytes_written=written)
        checksum = xxhash.xxh3_64_intdigest(buffer[:size].data) if written else None
        return Piece(shelf, at, size, checksum)

    def read(self, piece: Piece, buffer: Array) -> Array:
        """The piece, in ``buffer`` unless it is in memory in one part."""
        is_whole = True
        for part, place in self._extents(piece.shelf, piece.at, piece.size):
            data = buffer[part]
            if place >= len(self._memory):
                is_whole &= self._read_file(data, place - len(self._memory)) == len(data)
            elif part.start == 0 and part.stop >= piece.size:
                return self._memory[place : place + piece.size]
            else:
                data[:] = self._memory[place : place + len(data)]
        data = buffer[: piece.size]
        if piece.checksum is not None and not (
            is_whole and xxhash.xxh3_64_intdigest(data.data) == piece.checksum
        ):
            raise OSError(errno.EIO, "the disk gave back other bytes than it got", self._name)
        return data

    def _read_file(self, out: Array, offset: int) -> int:
        assert self._fd is not None
        try:
            with self._meter.timing("read_seconds", "io_seconds"):
                got = read_into(self._fd, out, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._name) from None
        if not self._direct:
            drop_cached(self._fd, offset, got)
        self._meter.add(spill_bytes_read=got)
        return got

    def close(self) -> None:
        self._memory = mapped(0)
        if self._fd is not None:
            self._close()
            self._fd = None
