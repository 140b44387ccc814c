"""Ids that may be refilled between the replays of a CUDA graph.

The host never learns what they hold. So nothing is waited for and no shape depends on them, and
all that is derived from them belongs to the call, whose replays derive it again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from adaptive_gnn.device import mode, scope
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, OutOfBounds

_T = TypeVar("_T")


class Refillable(Ids):
    """Edges that are ``dropped`` keep their places. As rows they have the padding id, which is one
    beyond the end of the last row, and which the row kernels skip as they do in buckets."""

    is_refillable = True
    may_drop = False
    """Whether whoever reads them heeds ``dropped``, so that a table needs no padding for theirs."""

    def __init__(self, index: Tensor, has_kernels: bool, is_ours: bool = False) -> None:
        """``has_kernels`` is false in the user's own capture, which loading one would end."""
        self._index, self._bound, self.has_kernels = index, math.inf, has_kernels
        self._is_ours = is_ours
        dtype = torch.int32 if len(index) < NARROW_LIMIT else torch.int64
        values = index if is_ours else self.made(lambda: index.to(dtype, copy=True).contiguous())
        super().__init__(values, 0, -1, False)

    def made(self, make: Callable[[], _T]) -> _T:
        with torch.inference_mode(False), torch.no_grad():
            return make()

    def like(self, values: Tensor, highest: int, ascending: bool = False) -> Refillable:
        ids = Refillable(values, self.has_kernels, is_ours=True)
        ids.highest = highest
        return ids

    def widened(self) -> Ids:
        return (
            self
            if self.values.dtype is torch.int64
            else self.like(self._index.long(), self.highest)
        )

    def check(self, size: int, name: str, error: type[Exception] = OutOfBounds) -> None:
        """``replay`` checks what the step is given before each launch. A bad id that it computes
        trips an assertion on the device, as it does in stock code."""
        if step := scope.padded():
            self._confine(step, size)
        elif size < self._bound:
            index = self._index
            if step := mode.replayed_step():
                step.check_range(index, size)
            is_valid = ((index >= 0) & (index < size)).all()
            torch._assert_async(is_valid, f"{name} holds an id that is out of bounds")
            self._bound, self.highest = size, size - 1

    def _confine(self, step: scope.Scope, size: int) -> None:
        """The padding of the ids comes to point into that of the one table which they index."""
        if self._bound == math.inf and not self._is_ours:
            if (strays := step.padding.confine(self.values, self._index, size)) is not None:
                if not self.may_drop:
                    step.obstruct(scope.UNPADDED.format("an index into a table of fixed size"))
                self._drop(strays, size)
            self._index, self._bound, self.highest = self.values, size, size - 1
        elif size != self._bound:
            step.obstruct(scope.UNPADDED.format("an index into tables of two sizes"))

    def without(self, dropped: Tensor, size: int) -> Refillable:
        ids = self.like(self.values, self.highest)
        ids._drop(dropped, size)
        return ids

    def _drop(self, dropped: Tensor, size: int) -> None:
        self.dropped = dropped
        self.padded = self.made(lambda: self.values.masked_fill(dropped, size + 1))
