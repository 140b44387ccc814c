"""The results file: one JSON object a line, appended as each case ends."""

from __future__ import annotations

import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.case import Record

_IDENTITY = ("suite", "graph", "subject", "width", "device", "scale")
FATAL: Record = {"status": "failed", "failure": "it ended the process", "fatal": True}
NOT_TRIED: Record = {"status": "not tried"}


def identity(record: Record) -> tuple:
    """Equal for two runs of one case on one kind of device."""
    return tuple(record[key] for key in _IDENTITY)


def failure(error: Exception) -> Record:
    return {
        "status": "failed",
        "failure": f"{type(error).__name__}: {error}"[:2000],
        "traceback": traceback.format_tb(error.__traceback__)[-8:],
    }


def statuses(record: Record) -> set[str]:
    """That of the case, and those of its further sides."""
    return {part["status"] for part in (record, *record.get("sides", {}).values())}


def _line(record: Record) -> str:
    return json.dumps(_rounded(record), separators=(",", ":"), allow_nan=False) + "\n"


def append(path: Path, record: Record) -> None:
    with path.open("ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        is_cut = file.read() not in (b"", b"\n")  # a run that was killed may have left half a line
        file.write(b"\n" * is_cut + _line(record).encode())


@contextmanager
def provisionally(path: Path) -> Iterator[Callable[[Record], None]]:
    """Gives a function that appends a record, which stays only if the process dies meanwhile."""
    size = path.stat().st_size
    try:
        yield partial(append, path)
    finally:
        os.truncate(path, size)


def read(path: Path) -> list[Record]:
    """The last record of each case, oldest first. Other lines are skipped with a warning."""
    latest: dict[tuple, Record] = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            latest.pop(identity(record), None)
            latest[identity(record)] = record
        except (ValueError, KeyError, TypeError):
            print(f"{path}:{number}: not a benchmark record; skipped", file=sys.stderr)
    return list(latest.values())


def compact(path: Path) -> None:
    """Drop every line that a later one has replaced."""
    draft = path.with_name(path.name + ".compact")
    draft.write_text("".join(map(_line, read(path))))
    draft.replace(path)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key == "scale" else _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else str(value)
    return value
