"""Carries the patch into the interpreters that a script starts, and their counts back."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import threading
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import cast

import torch.utils.data

import adaptive_gnn as ag
from adaptive_gnn import patching, reporting
from adaptive_gnn.reporting.counts import Block, Counts, Repeats, Row, Tally, repeats
from adaptive_gnn.reporting.places import Place

_PACKAGES = ("adaptive_gnn", "cupy_kernels", "adaptive_gnn_pyg", "adaptive_gnn_dgl")
_TABLES = (reporting.operator_calls, reporting.fallback_calls, reporting.step_calls)

_Key = tuple[str, Place | None]
"""A field of a tally, and a place in it."""


def _roots() -> list[str]:
    """Where a checkout that was never installed has our packages."""
    specs = map(importlib.util.find_spec, _PACKAGES)
    return sorted({str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin})


def patch_children(*, strict: bool, counts: Path | None, stock: bool = False) -> None:
    """A forked child inherits the patch. A new interpreter runs ``startup/sitecustomize.py``.

    With ``stock`` it stays unpatched instead, even if it calls ``patch()``.
    """
    options = json.dumps({"strict": strict, "counts": counts and str(counts), "stock": stock})
    os.environ["ADAPTIVE_GNN_RUN"] = "\n".join(
        [sys.prefix, str(sys.hexversion), options, *_roots()]
    )
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if counts:
        _write_in_forks(counts)


def join_run(options: str) -> None:
    """Turns the patch on in a new interpreter, just before it imports a framework."""
    chosen = json.loads(options)
    if chosen["stock"]:
        patching.stay_stock()
    elif patching.options() is None:
        ag.patch(strict=chosen["strict"])
    if chosen["counts"]:
        _write_from_now_on(Path(chosen["counts"]))
        _write_in_forks(Path(chosen["counts"]))


def _numbers(tally: Tally | None) -> dict[_Key, int]:
    if tally is None:
        return {}
    numbers: dict[_Key, int] = {("calls", None): tally.calls}
    for field, by_place in (("seen", tally.seen), ("passed", tally.passed)):
        numbers.update(((field, place), calls) for place, calls in by_place.copy().items())
    return numbers


class _WrittenCounts(Counts):
    """A child's table, which writes each number as it changes, since pools and launchers end their
    workers by a signal. A number has a line: itself in a fixed width, and then its name in JSON."""

    def begin(self, path: Path) -> None:
        """Makes a table write what it counts from now on. A forked child begins anew."""
        self._path, self._lock = path, threading.RLock()
        self._inherited = {row: _numbers(tally) for row, tally in self.items()}
        self._file: int | None = None
        self._lines: defaultdict[Row, dict[_Key, tuple[int, int]]] = defaultdict(dict)
        """Where each number is in the file, and its value there."""
        self._seen: dict[Row, int] = {}
        """The calls with a known place, when the places were last written."""
        for tally in self.values():
            tally.look_afresh()
        self.__class__ = _WrittenCounts  # in place, as other modules hold the tables

    def __setitem__(self, row: Row, tally: Tally) -> None:
        super().__setitem__(row, tally)
        seen = sum(tally.seen.values())
        has_looked, self._seen[row] = seen != self._seen.get(row), seen
        self._write(row, _numbers(tally) if has_looked else {("calls", None): tally.calls})

    def add_seen(self, row: Row, place: Place, calls: int) -> None:
        super().add_seen(row, place, calls)
        self[row] = self[row]

    def remove(self, row: Row) -> Tally:
        tally = super().remove(row)
        self._inherited.pop(row, None)
        self._seen.pop(row, None)
        self._write(row, dict.fromkeys(self._lines.get(row, ()), 0))
        return tally

    def _write(self, row: Row, numbers: dict[_Key, int]) -> None:
        if torch.utils.data.get_worker_info():  # the loader counts what arrives from its workers
            return
        with self._lock, suppress(OSError):  # the run may be over
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            lines, inherited = self._lines[row], self._inherited.get(row, {})
            for key, number in numbers.items():
                own = number - inherited.get(key, 0)
                start, written = lines.get(key, (None, 0))
                if own == written:
                    continue
                text = b"%20d" % own
                if start is None:
                    start = os.lseek(self._file, 0, os.SEEK_END)
                    text += f" {json.dumps([row, *key])}\n".encode()
                else:
                    os.lseek(self._file, start, os.SEEK_SET)
                os.write(self._file, text)
                lines[key] = start, own


class _SettledRepeats(Repeats):
    """A child has no later moment at which to count a replay's calls."""

    def __setitem__(self, block: Block, times: int) -> None:
        super().__setitem__(block, times)
        self.settle()


def _write_from_now_on(folder: Path) -> None:
    repeats.settle()
    repeats.__class__ = _SettledRepeats
    process = uuid.uuid4().hex
    for number, table in enumerate(_TABLES):
        _WrittenCounts.begin(cast(_WrittenCounts, table), folder / f"{process}.{number}")


def _write_in_forks(folder: Path) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _write_from_now_on(folder))


def _read(path: Path) -> dict[Row, Tally]:
    tallies: defaultdict[Row, Tally] = defaultdict(Tally)
    with suppress(ValueError):  # a child that is still running may have written half a line
        for line in path.read_bytes().splitlines():
            number, name = line.split(maxsplit=1)
            row, field, place = json.loads(name)
            if (calls := int(number)) <= 0:
                continue
            tally = tallies[tuple(row)]
            if place is None:
                tally.calls = calls
            else:
                getattr(tally, field)[Place(*place)] = calls
    return tallies


def add_up(folder: Path) -> int:
    """Adds the children's counts to this process's. Returns how many of them had any."""
    children = set()
    for number, table in enumerate(_TABLES):
        for path in folder.glob(f"*.{number}"):
            for row, tally in _read(path).items():
                table[row].add(tally)
                children.add(path.stem)
    return len(children)
