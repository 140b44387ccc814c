"""What an epoch read, wrote, found in memory and waited for."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_COUNTS = (
    *("batches", "hyperbatches", "bytes_read", "reads", "feature_bytes_read"),
    *("spill_bytes_written", "spill_bytes_read", "feature_rows", "ram_hits", "gpu_hits"),
    *("topology_blocks", "topology_hits"),
)
_CLOCKS = ("wait_seconds", "read_seconds", "io_seconds")


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._seconds = dict.fromkeys(_CLOCKS, 0.0)
        self._running = dict.fromkeys(_CLOCKS, 0)
        self._sizes: Counter[int] = Counter()
        self._last = time.perf_counter()

    def __getitem__(self, name: str) -> int:
        return self._counts[name]

    def add(self, **counts: int) -> None:
        with self._lock:
            for name, count in counts.items():
                self._counts[name] += count

    def add_read(self, table: str, size: int) -> None:
        self.add(reads=1, bytes_read=size, feature_bytes_read=size * (table == "features"))
        with self._lock:
            self._sizes[1 << (size - 1).bit_length()] += 1

    def _tick(self, clocks: tuple[str, ...], step: int) -> None:
        with self._lock:
            now = time.perf_counter()
            for name, running in self._running.items():
                if running:
                    self._seconds[name] += now - self._last
            self._last = now
            for name in clocks:
                self._running[name] += step

    @contextmanager
    def timing(self, *clocks: str) -> Iterator[None]:
        """A clock runs while any thread is inside."""
        self._tick(clocks, 1)
        try:
            yield
        finally:
            self._tick(clocks, -1)

    def snapshot(self) -> dict[str, Any]:
        with self._lock:
            counts = self._counts
            hits = counts["ram_hits"] + counts["gpu_hits"]
            return {
                **counts,
                **self._seconds,
                "read_sizes": dict(sorted(self._sizes.items())),
                "feature_hit_rate": hits / max(counts["feature_rows"], 1),
                "topology_hit_rate": counts["topology_hits"] / max(counts["topology_blocks"], 1),
            }
