"""A table is a file of equal rows, cut into pages that each carry a checksum."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format.files import drop_cached, open_direct, read_into, write_all
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE, PAYLOAD, Manifest

_PAGES_AT_ONCE = 256
_SYNC_PAGES = 2**14
"""Written pages are flushed this often, so that they do not pile up in the page cache."""


def file_name(store_id: str, table: str) -> str:
    return f"{table}.{store_id}.blocks"


def _salt(file: Path) -> int:
    return xxhash.xxh64_intdigest(file.name.encode())


def _checksums(pages: Array, salt: int, first: int) -> Array:
    data, digest = pages.reshape(-1).data, xxhash.xxh64_intdigest
    sums = [
        digest(data[i * PAGE : i * PAGE + PAYLOAD], (salt + first + i) % 2**64)
        for i in range(len(pages))
    ]
    return np.array(sums, "<u8").view(np.uint8).reshape(-1, 8)


class TableWriter:
    def __init__(self, file: Path) -> None:
        self.size = 0
        """Bytes appended so far."""
        self._file, self._salt, self._written = file, _salt(file), 0
        self._payload = np.empty(_PAGES_AT_ONCE * PAYLOAD, np.uint8)
        self._fd = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self.close = weakref.finalize(self, os.close, self._fd)

    def append(self, data: Array) -> None:
        data = data.reshape(-1)
        while len(data):
            held = self.size - self._written * PAYLOAD
            count = min(len(data), len(self._payload) - held)
            self._payload[held : held + count], data = data[:count], data[count:]
            self.size += count
            if held + count == len(self._payload):
                self._write(_PAGES_AT_ONCE)

    def finish(self) -> None:
        if held := self.size - self._written * PAYLOAD:
            self._payload[held:] = 0
            self._write(-(-held // PAYLOAD))
        self._sync()
        self.close()

    def _write(self, count: int) -> None:
        pages = np.empty((count, PAGE), np.uint8)
        pages[:, :PAYLOAD] = self._payload[: count * PAYLOAD].reshape(count, PAYLOAD)
        pages[:, PAYLOAD:] = _checksums(pages, self._salt, self._written)
        write_all(self._fd, pages.reshape(-1), self._written * PAGE, str(self._file))
        self._written += count
        if self._written % _SYNC_PAGES == 0:
            self._sync()

    def _sync(self) -> None:
        os.fsync(self._fd)
        drop_cached(self._fd, 0, 0)


class Table:
    """Reads checked rows. It holds its file open, and so outlives a replacement of the store."""

    def __init__(self, folder: Path, manifest: Manifest, name: str) -> None:
        self.name, self.file = name, folder / file_name(manifest.id, name)
        self.rows, self.row_size = manifest.tables()[name]
        self.pages = -(-self.rows * self.row_size // PAYLOAD)
        self.block_pages = manifest.block_size // PAGE
        self.salt = _salt(self.file)
        self.fd = os.open(self.file, os.O_RDONLY)
        weakref.finalize(self, os.close, self.fd)
        self.direct_fd = open_direct(self.file, os.O_RDONLY)
        """None where the file system refuses direct reads."""
        if self.direct_fd is not None:
            weakref.finalize(self, os.close, self.direct_fd)
        size, expected = os.fstat(self.fd).st_size, self.pages * PAGE
        if size != expected:
            fault = "truncated" if size < expected else "too long"
            fault += f" (the file has {size} bytes instead of {expected})"
            raise self.damaged(min(size, expected) // PAGE, fault)

    def damaged(self, page: int, fault: str = "damaged (a checksum does not match)") -> StoreError:
        return StoreError(f"{self.file}: block {page // self.block_pages} is {fault}")

    def read_pages(self, fd: int, first: int, out: Array) -> None:
        """Fills ``out`` from page ``first`` on. The caller must check the checksums."""
        try:
            got = read_into(fd, out, first * PAGE)
        except OSError as error:
            reason = f"{error.strerror}, at block {first // self.block_pages}"
            raise OSError(error.errno, reason, str(self.file)) from None
        if got < len(out):
            raise self.damaged(first + got // PAGE, "truncated")

    def read(self, first: int, count: int) -> Array:
        """``[count, row_size]`` checked bytes."""
        begin, size = first * self.row_size, count * self.row_size
        if not size:
            return np.empty((count, self.row_size), np.uint8)
        page = begin // PAYLOAD
        pages = np.empty((-(-(begin + size) // PAYLOAD) - page, PAGE), np.uint8)
        self.read_pages(self.fd, page, pages.reshape(-1))
        wrong = (pages[:, PAYLOAD:] != _checksums(pages, self.salt, page)).any(axis=1)
        if wrong.any():
            raise self.damaged(page + int(wrong.argmax()))
        payload = pages[:, :PAYLOAD].reshape(-1)
        return payload[begin % PAYLOAD :][:size].reshape(count, self.row_size)

    def chunks(self) -> Iterator[tuple[int, Array]]:
        """The whole table, about 1 MiB at a time, with the number of each chunk's first row."""
        step = max(_PAGES_AT_ONCE * PAYLOAD // max(self.row_size, 8), 1)
        for first in range(0, self.rows, step):
            yield first, self.read(first, min(step, self.rows - first))
