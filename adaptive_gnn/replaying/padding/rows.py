"""Tells padding from real rows on the GPU, inside a capture."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.replaying.padding.envelope import MOST_EXTENTS, Envelope, Extent, Unpadded
from adaptive_gnn.replaying.ranges import unexpanded

_ByStorage = weakref.WeakKeyDictionary


class Rows:
    """``admit(ids, size)`` has ids checked before each launch, and says whether it can."""

    admit: Callable[[Tensor, int], bool]

    def __init__(self, envelope: Envelope, device: torch.device) -> None:
        self.envelope, self.is_padded, self.require = envelope, envelope.is_padded, envelope.require
        self.counts = torch.zeros(MOST_EXTENTS + 1, dtype=torch.int64, device=device)
        """The last stays zero."""
        self._cuts: _ByStorage[Any, set[int]] = _ByStorage()
        """The padded lengths to which each storage was sliced. Their padding holds real rows."""
        self.parts: dict[tuple[int, int, int], Sequence[int]] = {}
        """By the length of a ``cat`` and the bounds of one of its parts, the lengths before it."""
        self.forget()

    def forget(self) -> None:
        """Drops what the capture has computed."""
        self._shared: dict[Any, Tensor] = {}
        self._ids: _ByStorage[Any, dict[Any, Tensor]] = _ByStorage()

    def once(self, key: Any, make: Callable[[], Tensor]) -> Tensor:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def _extent(self, length: int) -> Extent:
        extent = self.envelope.extent(length)
        assert extent is not None
        return extent

    def dims(self, tensor: Tensor, among: Iterable[int] | None = None) -> list[int]:
        """Those that are padded."""
        if not tensor.dim():
            return []
        dims = range(tensor.dim()) if among is None else {dim % tensor.dim() for dim in among}
        return [dim for dim in dims if self.is_padded(tensor.shape[dim])]

    def count(self, length: int, dtype: torch.dtype = torch.int64) -> Tensor:
        """The real length."""
        place = self._extent(length).place
        return self.once((length, dtype), lambda: self.counts[place].to(dtype))

    def real_lengths(self, lengths: Sequence[int], send: Callable[..., Tensor]) -> Tensor:
        """Of many lengths at once, padded or not."""
        places = [self._extent(n).place if self.is_padded(n) else MOST_EXTENTS for n in lengths]
        fixed = [0 if self.is_padded(n) else n for n in lengths]
        device = self.counts.device
        return self.counts.index_select(0, send(places, device)).add_(send(fixed, device))

    def positions(self, length: int) -> Tensor:
        return self.once(length, lambda: torch.arange(length, device=self.counts.device))

    def mask(self, tensor: Tensor, dim: int) -> Tensor:
        """True in the padding of that dimension."""
        length = tensor.shape[dim]
        mask = self.once((length, "mask"), lambda: self.positions(length) >= self.count(length))
        return _along(mask, tensor, dim)

    def filled(self, tensor: Tensor, value: Any = 0, among: Iterable[int] | None = None) -> Tensor:
        """With ``value`` in the padding of these dimensions. It is the tensor itself where that can
        be, so a second value would replace the first."""
        for dim in self.dims(tensor, among):
            mask, length = self.mask(tensor, dim), tensor.shape[dim]
            if tensor.is_floating_point() and not (0 in tensor.stride() or self._is_cut(tensor)):
                low = self._extent(length).low
                tail = tensor.narrow(dim, low, length - low)
                tail.masked_fill_(mask.narrow(dim, low, length - low), value)
            else:
                tensor = tensor.masked_fill(mask, value)
        return tensor

    def note_cut(self, whole: Tensor, length: int) -> None:
        prime = self.envelope.prime_of(length)
        self._cuts.setdefault(whole.untyped_storage(), set()).add(prime)

    def _is_cut(self, tensor: Tensor) -> bool:
        primes = self._cuts.get(tensor.untyped_storage(), ())
        return any(length % prime == 0 for prime in primes for length in tensor.shape)

    def note_write(self, tensor: Tensor) -> None:
        if self._is_cut(tensor):
            raise Unpadded
        self._ids.pop(tensor.untyped_storage(), None)

    def confined(self, ids: Tensor, size: int, wraps: bool = False) -> Tensor:
        """Checked ids for a table of ``size`` rows, whose own padding points into that of the
        table. If the table has none, it points to row 0. Negative ids count back if it ``wraps``.
        """
        compact = self._compact(ids)
        key = compact.shape, ids.stride(), ids.storage_offset(), ids.dtype, size, wraps
        kept = self._ids.setdefault(ids.untyped_storage(), {})
        if key not in kept:
            kept[key] = self._confined(compact, size, wraps)
        return kept[key].expand(ids.shape)

    def _confined(self, ids: Tensor, size: int, wraps: bool) -> Tensor:
        limit = self.count(size) if self.is_padded(size) else size
        if wraps:
            ids = torch.where(ids < 0, ids + limit, ids)
        if wraps or not self.admit(ids, size):
            is_bad = self.filled((ids < 0) | (ids >= limit), False)
            torch._assert_async(~is_bad.any(), "an index is out of bounds")
        return self.pointed_away(ids, size)

    def pointed_away(self, ids: Tensor, size: int) -> Tensor:
        """As :meth:`confined`, for ids that need no check."""
        for dim in self.dims(ids):
            ids = torch.where(self.mask(ids, dim), self._spare_rows(ids, dim, size), ids)
        return ids

    def _spare_rows(self, ids: Tensor, dim: int, size: int) -> Any:
        if not self.is_padded(size):
            return 0
        length, spare = ids.shape[dim], size - self._extent(size).high
        rows = self.once(
            (length, size, ids.dtype),
            lambda: (self.positions(length) % spare).add_(size - spare).to(ids.dtype),
        )
        return _along(rows, ids, dim)

    def diverted(self, ids: Tensor, row: int) -> Tensor:
        """Ids whose padding points to that row."""
        return self.filled(self._compact(ids), row).expand(ids.shape)

    def _compact(self, ids: Tensor) -> Tensor:
        """Without the repeats that ``expand`` adds, but for those along a padded dimension."""
        lengths = zip(ids.shape, unexpanded(ids), strict=True)
        return ids.as_strided([n if self.is_padded(n) else m for n, m in lengths], ids.stride())


def _along(vector: Tensor, tensor: Tensor, dim: int) -> Tensor:
    return vector.view([-1 if other == dim else 1 for other in range(tensor.dim())])
