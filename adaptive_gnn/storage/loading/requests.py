"""Sorted lists of the rows that a scan must serve, and where those rows go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.kernels import hops, pages
from adaptive_gnn.storage.loading.crew import Crew

Span = tuple[int, int]


def shift_for(rows: int) -> int:
    """The bits that a key has left for a place, below the number of one of so many rows."""
    return 63 - max(rows.bit_length(), 1)


def sort_keys(rows: Array, shift: int, keys: Array) -> None:
    hops.make_keys(rows, shift, keys)
    keys.sort()


class Requests(ABC):
    def __init__(self, keys: Array, spans: Sequence[Span], shift: int) -> None:
        cursors, ends = np.array(spans, np.int64).reshape(-1, 2).T.copy()
        self.lists: pages.Lists = keys, cursors, ends, shift
        self.count = len(spans)

    def reach(self) -> list[int]:
        """The first and last row of each list, among those not yet served."""
        keys, cursors, ends, shift = self.lists
        left = cursors < ends
        return (keys[np.concatenate([cursors[left], ends[left] - 1])] >> shift).tolist()

    @abstractmethod
    def serve(self, window: pages.Window, crew: Crew) -> None: ...


class Fetch(Requests):
    """Each row goes to the place in its key, counted from its list's origin in ``out``."""

    def __init__(
        self, keys: Array, spans: Sequence[Span], shift: int, out: Array, origins: Sequence[int]
    ) -> None:
        super().__init__(keys, spans, shift)
        self._target = out, np.array(origins, np.int64)

    def serve(self, window: pages.Window, crew: Crew) -> None:
        crew.share(lambda *b: pages.fetch_rows(window, self.lists, *self._target, *b), self.count)


class Pack(Requests):
    """The rows of each list collect in its tray. ``deliver(list, tray, rows)`` empties that."""

    def __init__(
        self,
        keys: Array,
        spans: Sequence[Span],
        shift: int,
        trays: Array,
        deliver: Callable[[int, Array, int], None],
    ) -> None:
        super().__init__(keys, spans, shift)
        self._trays, self._deliver = trays, deliver
        self._filled = np.zeros(self.count, np.int64)

    def serve(self, window: pages.Window, crew: Crew) -> None:
        trays = self._trays, self._filled, self._trays.shape[1] // window[4]

        def work(first: int, last: int) -> None:
            while (first := pages.pack_rows(window, self.lists, *trays, first, last)) < last:
                self._empty(first)

        crew.share(work, self.count)

    def finish(self, crew: Crew) -> None:
        crew.run(lambda number, _: self._empty(number), self.count)

    def _empty(self, number: int) -> None:
        if rows := int(self._filled[number]):
            self._deliver(number, self._trays[number], rows)
            self._filled[number] = 0
