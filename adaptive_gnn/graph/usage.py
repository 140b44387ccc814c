"""How often an index has been used, which tells a graph that comes back from one seen once."""

from __future__ import annotations

from collections.abc import Hashable

_MOST_CALLERS = 512


class Usage:
    """One for an index tensor, shared with the graphs that are derived from it."""

    __slots__ = ("_calls", "is_familiar", "is_heavy", "total")

    def __init__(self) -> None:
        self._calls: dict[Hashable, int] = {}
        self.total = 0
        self.is_familiar = False
        """Set by the policy, or by whoever knows that the index will come back."""
        self.is_heavy = False
        """Whether rows that it gathers have been wide enough to repay lazy tensors."""

    def note(self, caller: Hashable) -> int:
        """Counts a use. Returns how many this caller, a layer or an operator, has made."""
        calls = self._calls
        if len(calls) >= _MOST_CALLERS:
            calls.clear()
        self.total += 1
        repeats = calls[caller] = calls.get(caller, 0) + 1
        return repeats
