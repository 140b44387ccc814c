"""Times a few schedules on the user's own calls of one operator, on a graph that comes back.

Each takes the place of the first choice for a call or two. Nothing is run twice or waited for.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from adaptive_gnn.backends.plan import Plan
from adaptive_gnn.device.timing import Timing
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.planning import background, policy
from adaptive_gnn.planning.selector.choice import Selector
from cupy_kernels import runtime
from cupy_kernels.schedule import Schedule
from cupy_kernels.source import Source

_SURVIVORS = (4, 3)
"""Of the second round and the third. The first choice is always among them."""
_LEAST_GAIN = 0.01

_last_begun = -math.inf


def _compiled(
    propose: Callable[[], Sequence[Schedule]], source: Callable[[Schedule], Source], capability: int
) -> list[Schedule]:
    proposed = [*propose()]
    for each in dict.fromkeys(map(source, proposed)):
        if background.is_wanted():
            runtime.compile_ahead(each, capability)
    return proposed


class Entry(NamedTuple):
    schedule: Schedule
    timing: Timing | None
    """None for the winner."""


class Contest:
    """``key`` names the operator and the graph among the selector's winners."""

    def __init__(
        self, selector: Selector, key: str, first: Schedule, propose: Callable[[], list[Schedule]]
    ) -> None:
        self._selector, self._key, self._first, self._propose = selector, key, first, propose
        self._lock, self._calls = threading.Lock(), 0
        self._proposed: Future[list[Schedule]] | None = None
        self._due: list[Schedule] = []
        self._running: list[Entry] = []
        self._seconds: dict[Schedule, float] = {}
        self._survivors = [*_SURVIVORS]
        self.tried: list[Plan] = []
        """They keep their lists of tasks for the next round."""

    def is_due(self, usage: Usage) -> bool:
        """Asked on every call, and quick to say no. It counts them."""
        if self._proposed is not None:
            return self._proposed.done()
        self._calls += 1
        is_paid = time.monotonic() - _last_begun >= policy.SECONDS_BETWEEN_CONTESTS
        return is_paid and usage.is_familiar and self._calls >= policy.CALLS_BEFORE_CONTEST

    def entry(self, plan: Plan) -> Entry | None:
        """For a call that it is due. With None, that takes ``plan``, which has the first choice."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            return self._entry(plan)
        finally:
            self._lock.release()

    def _entry(self, plan: Plan) -> Entry | None:
        global _last_begun
        if winner := self._selector.winners.get(self._key):
            return Entry(winner, None)
        if self._proposed is None:
            _last_begun, source = time.monotonic(), plan.launching.sources()
            work = partial(_compiled, self._propose, source, self._selector.gpu.capability)
            self._proposed = background.submit(work)
            return None
        if not (self._due or self._running):
            if not self._proposed.done():
                return None
            if self._proposed.cancelled() or self._proposed.exception():  # the first will do
                plan.contest = None
                return None
            self._due = [*dict.fromkeys([self._first, *self._proposed.result()])]
        if not self._due and (winner := self._end_round()):
            self._selector.note_winner(self._key, winner)
            return Entry(winner, None)
        if not self._due:
            return None
        self._running.append(Entry(self._due.pop(), Timing()))
        return self._running[-1]

    def _end_round(self) -> Schedule | None:
        """Once all its times are in. Whatever disturbs a kernel makes it slower."""
        times = {}
        for schedule, timing in reversed(self._running):
            if timing is None or (seconds := timing.seconds()) is None:
                return None
            times[schedule] = min(seconds, self._seconds.get(schedule, seconds))
        self._running, self._seconds = [], times
        others = sorted(times.keys() - {self._first}, key=times.__getitem__)
        if others and self._survivors:
            self._due = [self._first, *others[: self._survivors.pop(0) - 1]]
            return None
        gains = others and times[others[0]] < (1 - _LEAST_GAIN) * times[self._first]
        return others[0] if gains else self._first
