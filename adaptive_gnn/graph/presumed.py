"""The graph of an index, on which work starts while its content is still being checked.

The host then waits for the check alone, and the GPU has the work to go on with.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from adaptive_gnn.device.mode import saved_tensor_hooks
from adaptive_gnn.graph import records
from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import OutOfBounds

_T = TypeVar("_T")


class Presumed:
    """Raises :class:`OutOfBounds` when it is made, or else when it is confirmed."""

    __slots__ = ("_edge_index", "_is_reversed", "_reading", "_rows", "_sizes", "graph")

    graph: Graph
    """Until it is confirmed, only its sizes and device can be relied on."""

    def __init__(self, edge_index: Tensor, num_src: int, num_dst: int, is_reversed: bool) -> None:
        self._edge_index, self._is_reversed = edge_index, is_reversed
        self._sizes = (num_src, num_dst)
        rows, self._reading = records.presume_pair(edge_index)
        try:
            self._adopt(rows)
        except OutOfBounds:
            if self.confirm():
                raise

    @classmethod
    def of(cls, graph: Graph) -> Presumed:
        """For a graph that owns its ids, and so needs no check."""
        presumed = object.__new__(cls)
        presumed.graph, presumed._reading = graph, None
        return presumed

    def _adopt(self, rows: Sequence[records.Known]) -> None:
        self._rows, (num_src, num_dst) = rows, self._sizes
        src, dst = reversed(rows) if self._is_reversed else rows
        src.ids.check(num_src, "edge_index")
        dst.ids.check(num_dst, "edge_index")
        self.graph = dst.graph(src, num_src, num_dst)

    def confirm(self) -> bool:
        """Waits for the check, and puts ``graph`` right. True if it was right already."""
        reading, self._reading = self._reading, None
        if reading is None:
            return True
        rows = records.confirm(self._edge_index, self._rows, reading)
        if rows is self._rows:
            return True
        self._adopt(rows)
        return False

    def confirmed(self) -> Graph:
        self.confirm()
        return self.graph

    def run(self, work: Callable[..., _T], *args: Any) -> _T:
        """``work(graph, *args)``. It may run twice, so it must have no effect but its result."""
        if self._reading is None:
            return work(self.graph, *args)
        if not saved_tensor_hooks(False):  # a checkpoint counts those
            result = work(self.graph, *args)
            if self.confirm():
                return result
            del result
        return work(self.confirmed(), *args)


def on_index(index: Tensor, may_refill: bool, work: Callable[[records.Known], _T]) -> _T:
    """As :meth:`Presumed.run`, for what :func:`records.lookup` gives. ``work`` checks the range."""
    found = None if saved_tensor_hooks(False) else records.presume(index)
    if found is None:
        return work(records.lookup(index, may_refill))
    rows = found[0]
    rows[0].visit()
    try:
        result = work(rows[0])
    except Exception:
        if (now := records.confirm(index, *found)) is rows:
            raise
    else:
        if (now := records.confirm(index, *found)) is rows:
            return result
        del result
    return work(now[0])
