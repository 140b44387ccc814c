"""Carries the patch into the interpreters that a script starts, and their counts back."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import cast

import torch.utils.data

import adaptive_gnn as ag
from adaptive_gnn import patching, reporting

_PACKAGES = ("adaptive_gnn", "cupy_kernels", "adaptive_gnn_pyg", "adaptive_gnn_dgl")
_TABLES = (reporting.operator_calls, reporting.fallback_calls, reporting.step_calls)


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


class _WrittenCounts(reporting.Counts):
    """A child's table, which writes each count as it changes, since pools and launchers end their
    workers by a signal. A row is a line: a count of fixed width, and then its name in JSON."""

    def begin(self, path: Path) -> None:
        """Makes a table write what it counts from now on. A forked child begins anew."""
        self._path, self._lock, self._inherited = path, threading.RLock(), dict(self)
        self._file: int | None = None
        self._places: dict[reporting.Row, int] = {}
        self.__class__ = _WrittenCounts  # in place, as other modules hold the tables

    def __setitem__(self, row: reporting.Row, count: int) -> None:
        super().__setitem__(row, count)
        self._write(row)

    def remove(self, row: reporting.Row) -> int:
        count = super().remove(row)
        self._inherited.pop(row, None)
        self._write(row)
        return count

    def _write(self, row: reporting.Row) -> None:
        if torch.utils.data.get_worker_info():  # the loader counts what arrives from its workers
            return
        with self._lock, suppress(OSError):  # the run may be over
            text = b"%20d" % (self.get(row, 0) - self._inherited.get(row, 0))
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            if row in self._places:
                os.lseek(self._file, self._places[row], os.SEEK_SET)
            else:
                self._places[row] = os.lseek(self._file, 0, os.SEEK_END)
                text += f" {json.dumps(row)}\n".encode()
            os.write(self._file, text)


def _write_from_now_on(folder: Path) -> None:
    process = uuid.uuid4().hex
    for number, table in enumerate(_TABLES):
        _WrittenCounts.begin(cast(_WrittenCounts, table), folder / f"{process}.{number}")


def _write_in_forks(folder: Path) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _write_from_now_on(folder))


def add_up(folder: Path) -> int:
    """Adds the children's counts to this process's. Returns how many of them had any."""
    children = set()
    for number, table in enumerate(_TABLES):
        for path in folder.glob(f"*.{number}"):
            with suppress(ValueError):  # a child that is still running may have written half a line
                for line in path.read_bytes().splitlines():
                    count, row = line.split(maxsplit=1)
                    if int(count) > 0:
                        table[tuple(json.loads(row))] += int(count)
                        children.add(path.stem)
    return len(children)
