"""One end of every edge: a private, validated copy and the sorted forms derived from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.tasks import list_tasks

NARROW_LIMIT = 2**31 - 2**20
"""Sizes below this use 32-bit ids. The margin lets kernels step past the last edge."""


@contextmanager
def building(like: Tensor) -> Iterator[None]:
    """Surrounds the making of cached tensors, which outlive the caller's inference mode.

    Each then goes through :func:`adaptive_gnn.device.streams.publish`.
    """
    devices.begin_building(like.get_device())
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():
            yield
    else:
        yield


def out_of_bounds(name: str, bad: int, size: int) -> str:
    """The message for a bad id. It ends in PyTorch's words, which callers match on."""
    return (
        f"{name} holds the id {bad}, but ids must lie in [0, {size}): "
        f"index {bad} is out of bounds for dimension 0 with size {size}"
    )


class Ids:
    """Nobody else holds ``values``, so a kernel may trust ``lowest`` and ``highest``."""

    def __init__(self, values: Tensor, lowest: int, highest: int, ascending: bool) -> None:
        self.values = publish(values)
        self.count = values.shape[0]
        self.lowest = lowest
        """The smallest id if that is negative, else 0."""
        self.highest = highest
        """The largest id; -1 if there are none."""
        self.ascending = ascending
        self.reused = False
        """Whether these ids are known to come back, which makes preparing them worthwhile."""
        self.calls: dict[Hashable, int] = {}
        """Of each aggregation onto these ids, until then."""
        self.derived: dict[Hashable, Any] = {}
        self._order: Tensor | None = None
        self._per_row: dict[Hashable, Tensor] = {}

    def outside(self, size: int) -> int | None:
        """An id that does not lie in ``[0, size)``, if there is one."""
        if self.lowest < 0:
            return self.lowest
        return self.highest if self.highest >= size else None

    def check(self, size: int, name: str, error: type[Exception] = IndexError) -> None:
        if (bad := self.outside(size)) is not None:
            raise error(out_of_bounds(name, bad, size))

    def widened(self) -> Ids:
        if self.values.dtype == torch.int64:
            return self
        with building(self.values):
            return Ids(self.values.long(), self.lowest, self.highest, self.ascending)

    def anew(self) -> Ids:
        """The same ids as if they had just been surveyed."""
        return Ids(self.values, self.lowest, self.highest, self.ascending)

    @property
    def is_sorted(self) -> bool:
        return self.ascending or self._order is not None

    def order(self) -> Tensor | None:
        """The edges by id, ties in their given order; None if that is the given order."""
        if not self.is_sorted:
            with building(self.values):
                if self.values.is_cpu and self.highest < 8 * self.count:
                    from adaptive_gnn.graph.sorting import counting_order

                    order = counting_order(self.values)
                else:
                    order = self.values.argsort(stable=True).to(self.values.dtype)
            self._order = publish(order)
        return self._order

    def offsets(self, size: int) -> Tensor:
        """Where each of ``size`` rows starts among the sorted edges, and where the last ends."""

        def search() -> Tensor:
            values, order = self.values, self.order()
            ordered = values if order is None else values.index_select(0, order)
            rows = torch.arange(size + 1, dtype=values.dtype, device=values.device)
            return torch.searchsorted(ordered, rows, out_int32=values.dtype == torch.int32)

        return self._kept(("offsets", size), search)

    def tasks(self, size: int, chunk: int, window: int, visits: Tensor | None) -> Tensor:
        """Graphs that share these ids may differ in ``visits``, and each list serves them all."""
        key = ("tasks", size, chunk, window, id(visits))
        return self._kept(key, lambda: list_tasks(self.offsets(size), chunk, window, visits))

    def degrees(self, size: int) -> Tensor:
        def count() -> Tensor:
            if self.is_sorted:
                return self.offsets(size).diff()
            ones = self.values.new_ones(1).expand(self.count)
            return self.values.new_zeros(size).index_add_(0, self.values, ones)

        return self._kept(("degrees", size), count)

    def inverse_degrees(self, size: int, dtype: torch.dtype) -> Tensor:
        """Infinite for empty rows, which no edge reads."""
        key = ("inverse degrees", size, dtype)
        return self._kept(key, lambda: self.degrees(size).to(dtype).reciprocal_())

    def _kept(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        tensor = self._per_row.get(key)
        if tensor is None:
            with building(self.values):
                tensor = publish(make())
            if len(self._per_row) >= 16:
                self._per_row.clear()
            self._per_row[key] = tensor
        return tensor
