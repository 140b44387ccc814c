"""Keeps the most-used feature rows, on the device and in RAM, from one hyperbatch to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.kernels import caching
from adaptive_gnn.storage.loading.memory import mapped, release
from adaptive_gnn.storage.loading.requests import Span, shift_for

_RANGE = _STEP = 2**16
SLOT_BYTES = 14
SWEEP_BYTES = 4 * _RANGE + 24 * _STEP
_PINNED = caching.MOST_USES + 1
"""The highest rank. Otherwise a row's rank is its number of uses."""


def _fill(wanted: Array, room: int) -> Array:
    """How many of each kind get a place, if the last kind chooses first."""
    return np.diff(np.minimum(wanted[::-1].cumsum(), room), prepend=0)[::-1]


class Choice(NamedTuple):
    kept: Array
    """Rows that stay, by rank."""
    admitted: Array
    """Rows that come, by their uses."""
    hits: int
    """At least so many requests need not be spilled."""


class RowCache:
    """A hyperbatch is known in full before it is read, so its most-used rows are chosen exactly.

    Among equals, a row that is here stays. Slots below ``gpu_rows`` are on the device.
    """

    def __init__(self, num_nodes: int, row_size: int, gpu_rows: int, ram_rows: int) -> None:
        self.gpu_rows, self.slots, self.shift = gpu_rows, gpu_rows + ram_rows, shift_for(num_nodes)
        self.rows, self._row_size = mapped(ram_rows * row_size), row_size
        self.keys = mapped(self.slots, np.int64)
        """Sorted as far as ``_held``, and then those whose rows are still being read."""
        self._held = self._coming = 0
        self._uses, self._ranks = mapped(self.slots, np.uint16), mapped(self.slots, np.uint16)
        self._taken, self._in_use = mapped(self.slots), mapped(self.slots, np.bool_)
        self._counts = mapped(_RANGE, np.int32)

    def shrink(self, ram_rows: int) -> None:
        """Forgets the rows in the last slots, which no mini-batch may still need."""
        self.slots, kept = self.gpu_rows + ram_rows, 0
        for first in range(0, self._held, _STEP):
            keys = self.keys[first : min(first + _STEP, self._held)]
            keys = keys[keys & (1 << self.shift) - 1 < self.slots]
            self.keys[kept : kept + len(keys)] = keys
            kept += len(keys)
        self._held = kept
        release(self.rows, ram_rows * self._row_size)
        for array in (self.keys, self._uses, self._ranks, self._taken, self._in_use):
            release(array, self.slots)

    def _wanted(self, rows: Array, spans: Sequence[Span]) -> caching.Wanted:
        cursors, ends = np.array(spans, np.int64).T.copy()
        return rows, cursors, ends

    def choose(self, rows: Array, spans: Sequence[Span], pin: bool) -> Choice:
        """Decides which rows stay and come. With ``pin``, those of the last hyperbatch stay."""
        held, newcomers = self.keys[: self._held], np.zeros(caching.MOST_USES + 1, np.int64)
        self._uses[: self.slots] = 0
        wanted = self._wanted(rows, spans)
        caching.count_uses(wanted, (held, self.shift), self._counts, self._uses, newcomers)
        contest, hits = np.zeros((_PINNED + 1, 2), np.int64), 0
        for first in range(0, len(held), _STEP):
            slots = held[first : first + _STEP] & (1 << self.shift) - 1
            uses, pinned = self._uses[slots], self._in_use[slots] & pin
            self._ranks[slots] = ranks = np.where(pinned, _PINNED, uses)
            contest[:, 1] += np.bincount(ranks, minlength=len(contest))
            hits += int(uses[pinned].sum())
        contest[:_PINNED, 0] = newcomers
        new, kept = _fill(contest.reshape(-1), self.slots).reshape(-1, 2).T.copy()
        hits += int(np.arange(_PINNED) @ (new + kept)[:_PINNED])
        return Choice(kept, new[:_PINNED], hits)

    def admit(self, rows: Array, spans: Sequence[Span], choice: Choice) -> tuple[Span, Span]:
        """Turns cached ``rows`` into complements of slots. Returns the keys whose rows each tier
        now lacks, which do not count as cached until ``commit``."""
        self._taken[: self.slots] = 0
        held = self.keys[: self._held], self.shift
        self._held = caching.evict(held, self._ranks, choice.kept, self._taken)
        free = self.gpu_rows - int(np.count_nonzero(self._taken[: self.gpu_rows]))
        to_device = _fill(choice.admitted, free)
        middle = self._held + int(to_device.sum())
        self._coming = self._held + int(choice.admitted.sum())
        quotas = np.stack([to_device, choice.admitted - to_device])
        tiers = np.array([[0, self._held], [self.gpu_rows, middle]], np.int64)
        wanted, held = self._wanted(rows, spans), (self.keys[: self._held], self.shift)
        state = self._counts, wanted[1].copy(), quotas, self._taken, tiers, self.keys
        caching.admit(wanted, held, *state)
        for first in range(0, self.slots, _STEP):
            part = slice(first, min(first + _STEP, self.slots))
            stayed, came = self._taken[part] == 1, self._taken[part] == 2
            self._in_use[part] = stayed & (self._uses[part] > 0) | came
        return (self._held, middle), (middle, self._coming)

    def commit(self) -> None:
        self.keys[: self._coming].sort()
        self._held = self._coming
