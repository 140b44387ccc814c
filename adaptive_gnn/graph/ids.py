"""One end of every edge: a private, validated copy and the sorted forms derived from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.tasks import list_tasks
from adaptive_gnn.graph.usage import Usage

_T = TypeVar("_T")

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


class OutOfBounds(IndexError, ValueError, RuntimeError):
    """An id that is no node. Stock code raises any of these types, depending on the place."""

    bad: int


def check_range(
    lowest: int, highest: int, size: int, name: str, error: type[Exception] = OutOfBounds
) -> None:
    """Raises unless both ids lie in ``[0, size)``. The error has such an id as ``bad``."""
    if lowest < 0 or highest >= size:
        bad = lowest if lowest < 0 else highest
        raised: Any = error(  # it ends in PyTorch's words, which callers match on
            f"{name} holds the id {bad}, but ids must lie in [0, {size}): "
            f"index {bad} is out of bounds for dimension 0 with size {size}"
        )
        raised.bad = bad
        try:
            raise raised
        finally:
            del raised  # or its traceback would keep the caller's tensors until a collection


def checked_extent(
    ids: Tensor, size: int | None, name: str, error: type[Exception] = OutOfBounds
) -> int:
    """``size``, or else the least that holds the ids. Raises for one outside, after one wait."""
    lowest, highest = torch.stack(ids.aminmax()).tolist() if ids.numel() else (0, -1)
    size = max(highest + 1, 0) if size is None else size
    check_range(lowest, highest, size, name, error)
    return size


class Ids:
    """Nobody else holds ``values``, so a kernel may trust ``lowest`` and ``highest``."""

    is_refillable, has_kernels = False, True
    _tasks: WeakValueDictionary[Hashable, Tensor] | None = None
    """Each list lasts as long as a plan that reads it."""
    dropped: Tensor | None = None
    padded: Tensor | None = None
    """The values, with the padding id for each edge that is dropped, if any is."""

    def __init__(
        self, values: Tensor, lowest: int, highest: int, ascending: bool, usage: Usage | None = None
    ) -> None:
        self.values = values if self.is_refillable else publish(values)
        self.count = values.shape[0]
        self.lowest = lowest
        """The smallest id if that is negative, else 0."""
        self.highest = highest
        """The largest id; -1 if there are none."""
        self.ascending = ascending
        self.usage = usage or Usage()
        self.derived: dict[Hashable, Any] = {}
        self._order: Tensor | None = None
        self._per_row: dict[Hashable, Tensor] = {}

    def made(self, make: Callable[[], _T]) -> _T:
        """Something that is derived from these ids, and is to be cached."""
        with building(self.values):
            made = make()
        return cast(_T, publish(made)) if isinstance(made, Tensor) else made

    def like(self, values: Tensor, highest: int, ascending: bool = False) -> Ids:
        """Valid ids that are derived from these, and are used whenever these are."""
        return Ids(values, 0, highest, ascending, self.usage)

    def fits(self, size: int) -> bool:
        return self.lowest == 0 and self.highest < size

    def check(self, size: int, name: str, error: type[Exception] = OutOfBounds) -> None:
        check_range(self.lowest, self.highest, size, name, error)

    def widened(self) -> Ids:
        if self.values.dtype == torch.int64:
            return self
        return self.made(lambda: self.like(self.values.long(), self.highest, self.ascending))

    def anew(self) -> Ids:
        """The same ids as if they had just been surveyed."""
        return Ids(self.values, self.lowest, self.highest, self.ascending)

    @property
    def as_rows(self) -> Tensor:
        return self.values if self.padded is None else self.padded

    @property
    def is_sorted(self) -> bool:
        return self.ascending or self._order is not None

    def _sort(self) -> Tensor:
        values = self.as_rows
        if values.is_cpu and not self.is_refillable and self.highest < 8 * self.count:
            from adaptive_gnn.graph.sorting import counting_order

            return counting_order(values)
        return values.argsort(stable=True).to(values.dtype)

    def order(self) -> Tensor | None:
        """The edges by id, ties in their given order; None if that is the given order."""
        if not self.is_sorted:
            self._order = self.made(self._sort)
        return self._order

    def offsets(self, size: int) -> Tensor:
        """Where each of ``size`` rows starts among the sorted edges, and where the last ends."""

        def search() -> Tensor:
            values, order = self.as_rows, self.order()
            ordered = values if order is None else values.index_select(0, order)
            end = size + (1 if self.padded is None else 3)
            rows = torch.arange(end, dtype=values.dtype, device=values.device)
            starts = torch.searchsorted(ordered, rows, out_int32=values.dtype == torch.int32)
            if self.padded is None:
                return starts
            starts[size + 1 :].fill_(self.count)  # the padding's row starts after all edges
            return starts[: size + 1]

        return self._kept(("offsets", size), search)

    def tasks(self, size: int, chunk: int, window: int, visits: Tensor | None) -> Tensor:
        """Graphs that share these ids may differ in ``visits``, and each list serves them all."""
        if self._tasks is None:
            self._tasks = WeakValueDictionary()
        if (tasks := self._tasks.get(key := (size, chunk, window, id(visits)))) is None:
            offsets = self.offsets(size)
            tasks = self._tasks[key] = self.made(lambda: list_tasks(offsets, chunk, window, visits))
        return tasks

    def degrees(self, size: int) -> Tensor:
        def count() -> Tensor:
            if self.is_sorted:
                return self.offsets(size).diff()
            ones = self.values.new_ones(1).expand(self.count)
            return self.values.new_zeros(size + 2).index_add_(0, self.as_rows, ones)[:size]

        return self._kept(("degrees", size), count)

    def powers(self, size: int, power: float, dtype: torch.dtype, loops: int = 0) -> Tensor:
        """Of each row's degree with so many further ``loops``; 0 where that is 0."""

        def take() -> Tensor:
            degrees = self.degrees(size).to(dtype) + loops
            return degrees.pow(power).masked_fill_(degrees == 0, 0)

        return self._kept(("powers", size, power, dtype, loops), take)

    def _kept(self, key: Hashable, make: Callable[[], Tensor]) -> Tensor:
        tensor = self._per_row.get(key)
        if tensor is None:
            tensor = self.made(make)
            if len(self._per_row) >= 16:
                self._per_row.clear()
            self._per_row[key] = tensor
        return tensor
