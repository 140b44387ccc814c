"""The names that a graph's own file gave its nodes, read from the store on demand."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from adaptive_gnn.storage.format.integers import unpack
from adaptive_gnn.storage.format.tables import Table

_STEP = 2**14


class Names(Sequence[Any]):
    """``names[i]`` is an int or a str. A slice, list, array or tensor of ids gives a list.

    In a store without names, each node is called by its id.
    """

    def __init__(self, count: int, tables: Mapping[str, Table]) -> None:
        self._count, self._names, self._ends = count, tables.get("names"), tables.get("name_ends")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        for first in range(0, self._count, _STEP):
            yield from self._run(first, min(_STEP, self._count - first))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            ids = range(self._count)[index]
            return self._run(ids.start, len(ids)) if ids.step == 1 else self[ids]
        if hasattr(index, "tolist"):
            index = index.tolist()
        if isinstance(index, (list, tuple, range)):
            return [self[each] for each in index]
        if isinstance(index, bool) or not hasattr(index, "__index__"):
            raise TypeError(f"names are looked up by integer ids, got {index!r}")
        if not -self._count <= (node := operator.index(index)) < self._count:
            raise IndexError(f"got the id {node}, but ids must lie in [0, {self._count})")
        return self._run(node % self._count, 1)[0]

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """The id of a name, by a pass over all of them."""
        ids = range(self._count)[start:stop]
        for first in ids[::_STEP]:
            if value in (run := self._run(first, min(_STEP, ids.stop - first))):
                return first + run.index(value)
        raise ValueError(f"no node is called {value!r}")

    def _run(self, first: int, count: int) -> list[Any]:
        if self._names is None or not count:
            return list(range(first, first + count))
        if self._ends is None:
            return unpack(self._names.read(first, count)).tolist()
        before = min(first, 1)
        ends = [0] * (1 - before) + unpack(self._ends.read(first - before, count + before)).tolist()
        text = self._names.read(ends[0], ends[-1] - ends[0]).tobytes()
        return [text[begin - ends[0] : end - ends[0]].decode() for begin, end in pairwise(ends)]
