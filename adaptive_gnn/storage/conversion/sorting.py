"""A stable external sort in two passes, for keys whose counts are known beforehand.

The counts cut the keys into ranges that each fit in memory, and give each range its place in one
file. Records are dealt out to those places, and the ranges are then read and sorted one by one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from adaptive_gnn.storage.conversion import threads
from adaptive_gnn.storage.conversion.workspace import Workspace, read_at, spans, write_at
from adaptive_gnn.storage.readers import sources

# Past writes of this size, more memory only makes sorting miss the cache.
_AMPLE_WRITE = 1 << 18
_AMPLE_RANGE = 8 << 20
_LOW_HALF = 2**32 - 1
_CHANGED = "an input changed while it was being converted"


def _keyed_positions(keys: np.ndarray) -> np.ndarray:
    """``key << 32 | position``, sorted. That is several times faster than a stable argsort."""
    packed = np.empty(len(keys), np.int64)
    for span in spans(len(keys)):
        packed[span] = keys[span].astype(np.int64) << 32 | np.arange(span.start, span.stop)
    packed.sort()
    return packed


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort, as int32. Index with it, since ``take`` would widen all of it at once."""
    packed = _keyed_positions(keys)
    packed &= _LOW_HALF
    return packed.astype(np.int32)


def inverse(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    for span in spans(len(order)):
        ranks[order[span]] = np.arange(span.start, span.stop)
    return ranks


def _cut(counts: np.ndarray, capacity: int) -> tuple[list[int], list[int]]:
    """The first key and the size of each range. Only a single key can exceed ``capacity``."""
    firsts, sizes = [0], [0]
    for span in spans(len(counts)):
        ends, done, base = np.cumsum(counts[span], dtype=np.int64), 0, 0
        while done < len(ends):
            fit = int(ends.searchsorted(base + capacity - sizes[-1], "right"))
            if fit <= done and sizes[-1]:
                firsts.append(span.start + done)
                sizes.append(0)
                continue
            done = max(fit, done + 1)
            sizes[-1] += int(ends[done - 1]) - base
            base = int(ends[done - 1])
    return firsts, sizes


class Sorter:
    """Sorts records with the field ``key`` and the given ones. Add them all, then iterate once."""

    def __init__(self, space: Workspace, counts: np.ndarray, **fields: Any) -> None:
        self._dtype = np.dtype([("key", np.int32), *fields.items()])
        size, total = self._dtype.itemsize, int(counts.sum(dtype=np.int64))
        ample = max(_AMPLE_RANGE, math.isqrt(total * size * _AMPLE_WRITE)) // size
        # Two sorters may be at work, one feeding the other.
        capacity = max(1, min(total, ample, space.sort_bytes // 2 // (size + 8)))
        self._firsts, self._sizes = _cut(counts, capacity)
        # The first range lies last, so that the file can shrink as it is read.
        self._starts = (total - np.cumsum(self._sizes)).tolist()
        self._written = [0] * len(self._sizes)
        self._buffer, self._held = np.empty(capacity, self._dtype), 0
        self._step = max(1, sources.PIECE_BYTES // size)
        self._file = space.file()

    def add(self, **columns: np.ndarray) -> None:
        done, count = 0, len(columns["key"])
        while done < count:
            room = self._buffer[self._held : self._held + count - done]
            for name, column in columns.items():
                room[name] = column[done : done + len(room)]
            done += len(room)
            self._held += len(room)
            if self._held == len(self._buffer):
                self._deal()

    def _pieces(self, packed: np.ndarray) -> Iterator[np.ndarray]:
        for begin in range(0, len(packed), self._step):
            yield self._buffer.take(packed[begin : begin + self._step] & _LOW_HALF)

    def _deal(self) -> None:
        packed = _keyed_positions(self._buffer["key"][: self._held])
        cuts = packed.searchsorted(np.array(self._firsts[1:], np.int64) << 32)
        parts, half = np.split(packed, cuts), len(self._sizes) // 2
        threads.together(
            partial(self._append, parts[:half], 0), partial(self._append, parts[half:], half)
        )
        self._held = 0

    def _append(self, parts: list[np.ndarray], first: int) -> None:
        for index, packed in enumerate(parts, first):
            if self._written[index] + len(packed) > self._sizes[index]:
                raise sources.InputError(_CHANGED)
            for piece in self._pieces(packed):
                place = self._starts[index] + self._written[index]
                write_at(self._file, place * self._dtype.itemsize, piece)
                self._written[index] += len(piece)

    def __iter__(self) -> Iterator[np.ndarray]:
        self._deal()
        if self._written != self._sizes:
            raise sources.InputError(_CHANGED)
        capacity, size = len(self._buffer), self._dtype.itemsize
        for start, count in zip(self._starts, self._sizes, strict=True):
            for begin in range(0, count, capacity):
                records = self._buffer[: min(capacity, count - begin)]
                read_at(self._file, (start + begin) * size, records)
                yield from self._pieces(_keyed_positions(records["key"]))
            self._file.truncate(start * size)
        self._file.close()
        self._buffer = np.empty(0, self._dtype)


def whole_keys(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The same sorted records, cut only where the key changes."""
    rest = None
    for piece in pieces:
        records = piece if rest is None else np.concatenate([rest, piece])
        cut = int((records["key"] == records["key"][-1]).argmax())
        if cut:
            yield records[:cut]
        rest = records[cut:]
    if rest is not None:
        yield rest
