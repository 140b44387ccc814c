"""Range checks for an index that changes between replays, on which stock code would fault."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import reduce
from operator import and_
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.graph.ids import check_range

_aten = torch.ops.aten
INDEXING = frozenset(
    (_aten.index_select, _aten.scatter_add_, _aten.scatter_add, _aten.scatter_reduce_)
)
"""Each takes a table, one of its dimensions, and ids for that."""


def unexpanded(tensor: Tensor) -> tuple[int, ...]:
    """Its shape without the repeats that ``expand`` adds."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tuple([length if stride else min(length, 1) for length, stride in steps])


def check(index: Tensor, size: int) -> None:
    if index.numel():
        lowest, highest = map(int, index.aminmax())
        check_range(lowest, highest, size, "an index")


class Ranges:
    """The sizes that parts of each storage have indexed."""

    def __init__(self) -> None:
        self._uses: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self.lasting: dict[Any, tuple[Tensor, int]] = {}
        """The parts themselves, of storages that are older than the call."""

    def add(self, index: Tensor, size: int, is_lasting: bool) -> None:
        place = unexpanded(index), index.stride(), index.storage_offset()
        if is_lasting:
            self.lasting[index.data_ptr(), place, size] = index.as_strided(*place), size
        self._uses.setdefault(index.untyped_storage(), []).append((place, size))

    def limits(self, buffer: Tensor) -> Tensor | None:
        """One more than the largest valid value of each element, if any is an id."""
        uses = self._uses.get(buffer.untyped_storage())
        if not uses:
            return None
        limits = buffer.new_empty_strided(buffer.shape, buffer.stride())
        limits.fill_(torch.iinfo(buffer.dtype).max)
        for place, size in uses:
            limits.as_strided(*place).clamp_(max=size)
        return limits


def fit(limited: Iterable[tuple[Tensor, Tensor | int]]) -> bool:
    """Whether every id is in range. It waits once, as the check of any new index does."""
    return bool(reduce(and_, (((ids >= 0) & (ids < limits)).all() for ids, limits in limited)))
