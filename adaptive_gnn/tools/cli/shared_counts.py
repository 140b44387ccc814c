"""Lets child processes count in files, for ``run --report`` to add up.

They write each count as it changes, since pools and launchers end their workers by a signal.
"""

from __future__ import annotations

import json
import os
import struct
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch.utils.data

from adaptive_gnn import reporting

_TABLES = (reporting.operator_calls, reporting.fallback_calls, reporting.step_calls)
_HEADER = struct.Struct("<qI")
"""A row's count, and the length of the text that follows it and names the row."""


class _Journal:
    """One process's file. ``inherited`` has what its parent had counted before a fork."""

    def __init__(self, folder: Path, inherited: list[dict[reporting.Row, int]]) -> None:
        self._path, self._inherited = folder / uuid.uuid4().hex, inherited
        self._file: int | None = None
        self._places: dict[tuple[int, reporting.Row], int] = {}
        self._size, self._lock = 0, threading.RLock()

    def write(self, table: int, row: reporting.Row) -> None:
        if torch.utils.data.get_worker_info():  # the loader counts what arrives from its workers
            return
        with self._lock, suppress(OSError):  # the run may be over
            count = _TABLES[table].get(row, 0) - self._inherited[table].get(row, 0)
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            if (place := self._places.get((table, row))) is None:
                name = json.dumps([table, *row]).encode()
                place, content = self._size, _HEADER.pack(count, len(name)) + name
                self._places[table, row], self._size = place, place + len(content)
            else:
                content = struct.pack("<q", count)
            os.lseek(self._file, place, os.SEEK_SET)
            os.write(self._file, content)

    def forget(self, table: int, row: reporting.Row) -> None:
        self._inherited[table].pop(row, None)
        self.write(table, row)


_journal: _Journal


class _WrittenCounts(reporting.Counts):
    def __setitem__(self, row: reporting.Row, count: int) -> None:
        super().__setitem__(row, count)
        _journal.write(self._number(), row)

    def remove(self, row: reporting.Row) -> int:
        count = super().remove(row)
        _journal.forget(self._number(), row)
        return count

    def _number(self) -> int:
        return [*map(id, _TABLES)].index(id(self))


def write_from_now_on(folder: Path) -> None:
    global _journal
    _journal = _Journal(folder, [dict(table) for table in _TABLES])
    for table in _TABLES:
        table.__class__ = _WrittenCounts  # in place, as other modules hold the tables


def write_in_forks(folder: Path) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: write_from_now_on(folder))


def _rows(content: bytes) -> Iterator[tuple[int, reporting.Row, int]]:
    """A journal's counts. A process that is still running may have written half of the last."""
    end = 0
    with suppress(struct.error, ValueError):
        while True:
            count, length = _HEADER.unpack_from(content, end)
            end += _HEADER.size + length
            table, *row = json.loads(content[end - length : end])
            yield table, (row[0], row[1]), count


def add_up(folder: Path) -> int:
    """Adds the children's counts to this process's. Returns how many of them had any."""
    children = 0
    for path in folder.glob("*"):
        rows = [row for row in _rows(path.read_bytes()) if row[2] > 0]
        for table, row, count in rows:
            _TABLES[table][row] += count
        children += bool(rows)
    return children
