"""Decides which of DGL's graphs among a step's arguments are taken apart like a batch."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from adaptive_gnn.device import mode
from adaptive_gnn.graph import frameworks
from adaptive_gnn.replaying.ledger import FREQUENT

if TYPE_CHECKING:
    from adaptive_gnn.replaying.call import Call


def parts_of(graph: Any, wanted: Any = ()) -> Any:
    """None for one that stays an object. The ``wanted`` columns are first fetched from the host."""
    return frameworks.integration("dgl", "opening").parts_of(graph, wanted)


class Graphs:
    """Those that one step is given. One that keeps coming back is captured on cached structure."""

    def __init__(self) -> None:
        self._calls = 0
        self._seen: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._wanted: dict[int, set[Any]] = {}
        """For each graph of a call in turn, the columns that the step has fetched from the host."""

    def begin_call(self) -> None:
        self._calls += 1

    def open(self, graph: Any, place: int) -> Any:
        seen, self._seen[graph] = self._seen.get(graph), self._calls
        if not mode.is_patched or (seen is not None and self._calls - seen <= FREQUENT):
            return None
        return parts_of(graph, self._wanted.get(place, ()))

    def note_fetched(self, call: Call) -> None:
        """After an eager call. No capture could fetch them, so later calls do that beforehand."""
        for place, parts in enumerate(call.opened.values()):
            if fetched := parts.fetched():
                self._wanted[place] = self._wanted.get(place, set()) | fetched
