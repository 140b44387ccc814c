"""What a capture assumes of the ids that it is given, and the check of that before each launch.

An id out of range would fault on the device. A largest id that the step has read, as pooling does
for the number of graphs, is frozen in the capture.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.replaying import cuda_graphs, reasons

_aten = torch.ops.aten
INDEXING = frozenset(
    (_aten.index_select, _aten.scatter_add_, _aten.scatter_add, _aten.scatter_reduce_)
)
"""Each takes a table, one of its dimensions, and ids for that."""


def unexpanded(tensor: Tensor) -> tuple[int, ...]:
    """Its shape without the repeats that ``expand`` adds."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tuple([length if stride else min(length, 1) for length, stride in steps])


class Ranges:
    """Of one watched call. A capture reads the largest ids that its ``rehearsal`` has found."""

    def __init__(self, rehearsal: Ranges | None) -> None:
        self._expected = None if rehearsal is None else iter(rehearsal.largest)
        self.largest: list[int] = []
        self.uses: dict[Any, tuple[Tensor, int, bool]] = {}
        """Ids, the size that they stay below, and whether they reach its last row."""
        self.conditions: list[Callable[[], Tensor]] = []
        self.maxima: weakref.WeakKeyDictionary[Any, Tensor] = weakref.WeakKeyDictionary()
        """By the storage of each result of ``max()``, the given ids that it was taken of."""

    def add(self, index: Tensor, size: int, is_reached: bool = False) -> None:
        if self._expected is not None and index.numel():
            place = unexpanded(index), index.stride()
            key = index.data_ptr(), place, index.dtype, size, is_reached
            self.uses[key] = index.as_strided(*place), size, is_reached

    def read_largest(self, maximum: Tensor) -> int | None:
        """None if the rehearsal read fewer."""
        value = int(maximum) if self._expected is None else next(self._expected, None)
        if value is not None:
            self.largest.append(value)
            self.add(self.maxima[maximum.untyped_storage()], value + 1, is_reached=True)
        return value


class Check:
    """A graph of its own, which checks all ids and conditions for one wait."""

    def __init__(
        self, ranges: Ranges, device: torch.device, real: Callable[[Tensor], Tensor]
    ) -> None:
        """``real`` puts zeros in place of whatever is no id."""
        uses = [*ranges.uses.values()]
        self._sizes = [(size, is_reached) for _, size, is_reached in uses]

        def find_bounds() -> None:
            bounds = [bound.long() for ids, _, _ in uses for bound in real(ids).aminmax()]
            self._found = torch.stack([*bounds, *(holds().long() for holds in ranges.conditions)])

        self._recording = cuda_graphs.backend.record(find_bounds, device)

    def objection(self, length: Callable[[int], int]) -> str | None:
        """``length`` gives the real value of a captured size."""
        self._recording.replay()
        found = iter(self._found.tolist())
        for (size, is_reached), lowest, highest in zip(self._sizes, found, found, strict=False):
            if is_reached and (lowest < 0 or highest + 1 != size):
                return reasons.OTHER_LARGEST
            if not is_reached and (lowest < 0 or highest >= length(size)):
                return reasons.BAD_ID
        return None if all(found) else reasons.BAD_GRAPH
