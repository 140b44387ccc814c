"""Whether a capture is likely to repay its making, which takes as long as hundreds of calls."""

from __future__ import annotations

import math

from adaptive_gnn.device import mode

FREE_ATTEMPTS, FREQUENT = 10, 4
"""So many times, a call that comes back within so many calls is captured without more ado."""
_STAKE, _SAVING = 0.1, 0.5
"""The share of an eager call that may go into captures, and the share that a replay saves."""
_USUAL_COST, _LEAST_COST = 100, 32
_SIGHTINGS = 0.25
"""Of the cost: how often any other call must have been seen, since that is all its promise."""
_NEGLIGIBLE_SECONDS = 1e-3


class Ledger:
    """Its unit is the host's time for one eager call. Deterministic mode goes by counts alone."""

    def __init__(self) -> None:
        self._eager_seconds, self._spent_seconds = math.inf, 0.0
        self._attempts, self._free, self._credit = 0, FREE_ATTEMPTS, 0.0

    def note_eager(self, seconds: float) -> None:
        self._eager_seconds = min(self._eager_seconds, max(seconds, 1e-6))
        self._credit += _STAKE

    def note_replay(self) -> None:
        self._credit += _SAVING

    def note_watched(self, seconds: float) -> None:
        """Of a rehearsal or a capture."""
        self._spent_seconds += seconds

    def _cost(self) -> float:
        if not self._attempts or mode.is_deterministic():
            return _USUAL_COST
        return max(self._spent_seconds / self._attempts / self._eager_seconds, _LEAST_COST)

    def begins(self, sightings: int, interval: int) -> bool:
        """Whether to try for a call that was last seen ``interval`` calls ago. If so, it pays."""
        cost = self._cost()
        if interval <= FREQUENT and self._free:
            self._free -= 1
        elif self._credit >= cost and sightings >= _SIGHTINGS * cost:
            self._credit -= cost
        else:
            return False
        self._attempts += 1
        return True

    def is_outweighed(self, guard_seconds: float) -> bool:
        """Whether the step takes less time than comparing its state does."""
        is_slow = guard_seconds > max(self._eager_seconds, _NEGLIGIBLE_SECONDS)
        return is_slow and not mode.is_deterministic()
