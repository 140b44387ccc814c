"""Counts every call, and looks at the stack for a few to learn where they come from."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from adaptive_gnn.reporting import places
from adaptive_gnn.reporting.places import Place

Row = tuple[str, ...]

MOST_ROWS, MOST_PLACES = 1024, 256
OTHERS = ("(others)", "")

LOOKS_PER_STAGE = 36
_STRIDES = (1, 7, 19, 53, 131)
_LATE_STRIDES = (241, 251, 257)
"""From one look to the next, in calls. A prime stride visits the layers of a loop in turn, unless
their number is a multiple of it, so the late ones take turns too."""

_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


class Share(NamedTuple):
    calls: int
    is_exact: bool


def _stride(looks: int) -> int:
    stage = looks // LOOKS_PER_STAGE
    return _STRIDES[stage] if stage < len(_STRIDES) else _LATE_STRIDES[stage % len(_LATE_STRIDES)]


class Tally:
    """The calls of one row. No other thread can come into a ``+=`` of plain numbers."""

    __slots__ = ("_due", "_last", "_looks", "calls", "passed", "seen")

    def __init__(self) -> None:
        self.calls = self._due = self._last = self._looks = 0
        self.seen: defaultdict[Place, int] = defaultdict(int)
        """The calls whose place is known."""
        self.passed: defaultdict[Place, int] = defaultdict(int)
        """The calls that were not looked at, by the place of the next one that was."""

    def __iadd__(self, calls: int) -> Tally:
        self.calls += calls
        if self.calls >= self._due:
            compiler = _set_compiler(None)  # or it would take up our frames after a graph break
            try:
                self._look(calls)
            finally:
                _set_compiler(compiler)
        return self

    def _look(self, calls: int) -> None:
        try:
            place = places.of(sys._getframe(2))
        except Exception:  # noqa: BLE001 - no odd frame or module may fail the call
            place = places.UNKNOWN
        if (aside := _aside) is not None and aside.takes(self, place):
            self.calls -= calls
            aside.tallies[self].add_seen(place, calls)
            return
        place = self._room_for(place)
        is_known = place in self.seen
        self._looks = self._looks + 1 if is_known else 0
        self.seen[place] += calls
        passed, self._last = self.calls - calls - self._last, self.calls
        if passed > 0 and is_known:
            self.passed[place] += passed
        stride = _stride(self._looks)
        self._due = self.calls + stride if stride > 1 and _aside is None else 0

    def look_afresh(self) -> None:
        """Looks at the next calls as at a new row's."""
        self._due = self._looks = 0

    def look_rarely(self) -> None:
        """As after many calls."""
        self._looks = LOOKS_PER_STAGE * len(_STRIDES)

    def _room_for(self, place: Place) -> Place:
        return place if place in self.seen or len(self.seen) < MOST_PLACES else places.UNKNOWN

    def add_seen(self, place: Place, calls: int) -> None:
        """Counts calls whose place is known, which bring the next look no nearer."""
        self.calls += calls
        self._last += calls
        self._due += calls if self._due else 0
        self.seen[self._room_for(place)] += calls

    def add(self, other: Tally) -> None:
        unseen = other.calls
        for place, calls in other.seen.copy().items():
            self.add_seen(place, calls)
            unseen -= calls
        for place, calls in other.passed.copy().items():
            self.passed[self._room_for(place)] += calls
        self.calls += unseen
        self._last += unseen

    def shares(self) -> dict[Place, Share]:
        """The calls by place. They add up to all calls, and are exact if every one was seen."""
        passed, seen = self.passed.copy(), self.seen.copy()
        unseen = self.calls - sum(seen.values())
        if unseen <= 0:
            return {place: Share(calls, True) for place, calls in seen.items()}
        is_mostly_seen = 2 * unseen < self.calls
        weights = passed if passed and not is_mostly_seen else seen.copy() or {places.UNKNOWN: 1}
        remaining = sum(weights.values())
        for place, weight in weights.items():
            part = round(unseen * weight / remaining)
            seen[place] += part
            unseen, remaining = unseen - part, remaining - weight
        return {place: Share(calls, False) for place, calls in seen.items()}


class Counts(dict[Row, Tally]):
    """``counts[row] += 1`` counts a call."""

    def __missing__(self, row: Row) -> Tally:
        return self.setdefault(row, Tally())

    def add_seen(self, row: Row, place: Place, calls: int) -> None:
        self[row].add_seen(place, calls)

    def remove(self, row: Row) -> Tally:
        """A thread that is counting the row may put its tally back, so that one is emptied."""
        removed = Tally()
        if (tally := self.pop(row, None)) is not None:
            removed.add(tally)
            Tally.__init__(tally)
        return removed

    def trim(self) -> None:
        """Merges the rarest rows of a long table."""
        if len(self) > MOST_ROWS:
            calls = {row: tally.calls for row, tally in self.copy().items()}
            for row in sorted(calls, key=calls.__getitem__)[: -MOST_ROWS // 2]:
                removed, others = self.remove(row), self[OTHERS]
                others.add(removed)
                self[OTHERS] = others  # which a subclass may watch for


class Block:
    """The calls that some code has made, each with its place, to be counted when it is repeated."""

    def __init__(self) -> None:
        self.entries: list[tuple[Counts, Row, Place, int]] = []


class Repeats(defaultdict[Block, int]):
    """``repeats[block] += 1`` stands for all of its calls, until they are settled."""

    def settle(self) -> None:
        for block in list(self):
            times = self.pop(block, 0)
            for counts, row, place, calls in block.entries:
                counts.add_seen(row, place, calls * times)


repeats = Repeats(int)


class _Aside:
    def __init__(self, tables: tuple[Counts, ...]) -> None:
        self._tables, self._thread = tables, threading.get_ident()
        self.tallies: defaultdict[Tally, Tally] = defaultdict(Tally)

    def takes(self, tally: Tally, place: Place) -> bool:
        """A GPU's backward pass has a thread of its own."""
        is_of_block = place.is_backward or threading.get_ident() == self._thread
        return is_of_block and any(tally in table.values() for table in self._tables)


_aside: _Aside | None = None


@contextmanager
def set_aside(*tables: Counts) -> Iterator[Block]:
    """Keeps the calls of a ``with`` block out of these tables. One may run at a time."""
    global _aside
    repeats.settle()  # which lets go of earlier blocks
    block = Block()
    aside = _aside = _Aside(tables)
    try:
        for table in tables:
            for tally in table.copy().values():
                tally.look_afresh()
        yield block
    finally:
        _aside = None
    for table in tables:
        for row, tally in table.copy().items():
            block.entries += [(table, row, *seen) for seen in aside.tallies[tally].seen.items()]
