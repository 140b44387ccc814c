"""The tensors that a step puts into its arguments, as in ``data.x = h`` or ``g.ndata["h"] = h``.

They are further results, which each replay puts into the arguments that it was given.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torch import Tensor

from adaptive_gnn.replaying import trees
from adaptive_gnn.replaying.origins import OURS, package

if TYPE_CHECKING:
    from adaptive_gnn.replaying.call import Call
    from adaptive_gnn.replaying.state import State

Table = Any
"""A dict, a store of PyG's, or our view of one of DGL's frames."""
Place = tuple[int, Any]
"""The number of a table, and a key."""


def _is_view(table: Table) -> bool:
    return package(type(table).__module__) in OURS


def are_shared(tables: Sequence[Table], places: Sequence[Place], state: State) -> bool:
    """Whether the step could reach one of them in a second way, which its twin has not."""
    owners = [table.frame if _is_view(table) else table for table in tables]
    keys = [*map(id, owners)]
    return any(keys.count(keys[i]) > 1 or state.reaches(owners[i]) for i, _ in places)


def put(tables: Sequence[Table], places: Sequence[Place], values: Sequence[Any]) -> None:
    for (number, key), value in zip(places, values, strict=True):
        if value is trees.MISSING:
            del tables[number][key]
        else:
            tables[number][key] = value


class Assigned:
    """Made before the call."""

    def __init__(self, call: Call, state: State) -> None:
        self._tables, self._state = call.tables, state
        self._before = [dict(table.items()) for table in self._tables]
        self.places: list[Place] = []
        self.values: list[Tensor] = []

    def undo(self) -> None:
        """After a capture, whose tensors hold no values. It may have ended at any point."""
        for table, before in zip(self._tables, self._before, strict=True):
            for key in [key for key in table if key not in before]:
                del table[key]
            for key, value in before.items():
                if key not in table or table[key] is not value:
                    table[key] = value

    @contextmanager
    def taken_back(self) -> Iterator[None]:
        """After the call. Within it, the arguments show only what else has changed."""
        for number, (table, before) in enumerate(zip(self._tables, self._before, strict=True)):
            for key, value in table.items():
                if trees.is_dense(value) and value is not before.get(key) and trees.is_value(key):
                    self.places.append((number, key))
                    self.values.append(value)
        if are_shared(self._tables, self.places, self._state):
            self.places, self.values = [], []
        old = [self._before[number].get(key, trees.MISSING) for number, key in self.places]
        put(self._tables, self.places, old)
        try:
            yield
        finally:
            put(self._tables, self.places, self.values)
