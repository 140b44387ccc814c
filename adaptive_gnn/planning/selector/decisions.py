"""Schedules by key, on disk. One that cannot be read or written is only a miss."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from adaptive_gnn.planning.selector import records
from cupy_kernels.schedule import Schedule

_MAX_BYTES = 2**21


class Decisions(dict[str, Schedule]):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._log: records.Log | None = None
        with suppress(OSError):
            if path.stat().st_size > _MAX_BYTES:
                path.unlink()
            for value in records.decode_all(path.read_bytes())[0]:
                with suppress(TypeError, ValueError):
                    key, *fields = value
                    self[key] = Schedule(*fields)

    def store(self, key: str, schedule: Schedule) -> None:
        """For later processes. This one remembers its own decisions."""
        with suppress(OSError):
            self._log = self._log or records.Log(self._path)
            self._log.append([key, *schedule])
