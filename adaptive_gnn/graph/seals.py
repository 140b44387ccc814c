"""What the host found in an index that it sent to a GPU, for as long as that is surely true.

The index's storage is marked copy-on-write, with no other owner. PyTorch removes the mark, and
copies nothing, as soon as anybody asks for a pointer through which the memory could be written: an
operation in place, one through ``.data``, DLPack, ``data_ptr()`` or a collective. While the mark
stands, the ids need no check.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn.graph.usage import Usage

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]


@cache
def _marks_show_writes() -> bool:
    """Whether this PyTorch removes the mark for each way to an index's memory."""
    ways: list[Any] = [lambda t: t.data.zero_(), Tensor.data_ptr, torch._C._to_dlpack]
    marked = [torch._lazy_clone(torch.ones(2, dtype=torch.int64, device="cpu")) for _ in ways]
    for way, tensor in zip(ways, marked, strict=True):
        way(tensor)
    return not any(map(_is_marked, marked))


class Seal(NamedTuple):
    """Of a contiguous index or ``edge_index`` that fills its storage."""

    address: int
    length: int
    dtype: torch.dtype
    version: int | None
    """Somebody else may mark the storage again after an edit."""
    highest: list[int]
    ascending: list[bool]
    total: int
    has_loops: bool
    """Whether the first row and the last agree anywhere."""

    def holds(self, index: Tensor, version: int | None) -> bool:
        return version == self.version and _is_marked(index)

    def keys(self) -> list[tuple[Any, ...]]:
        """Those of the rows among a record's views. Asking the index would break the seal."""
        step, form = self.length * self.dtype.itemsize, (self.length, 1, self.dtype)
        return [(self.address + row * step, *form) for row in range(len(self.highest))]

    def ids(self, index: Tensor, usage: Usage) -> list[Ids]:
        """What a survey would find in each row, given any view of the storage. No wait."""
        with building(index):
            whole = index.as_strided((len(self.highest), self.length), (self.length, 1), 0)
            copies = whole.to(torch.int32, copy=True).unbind()
        facts = zip(copies, self.highest, self.ascending, strict=True)
        rows = [Ids(values, 0, highest, ascending, usage) for values, highest, ascending in facts]
        if not self.has_loops:
            rows[0].apart = rows[1].apart = object()
        return rows

    def rows_in(self, index: Tensor) -> range | None:
        """The rows that a view of the storage consists of; None if it is any other view."""
        shape, length = index.shape, self.length
        if index.dtype is not self.dtype or shape[-1] != length or not index.is_contiguous():
            return None
        first, rest = divmod(int(index.storage_offset()), length)
        return None if rest else range(first, first + shape.numel() // length)


def sealed(index: Tensor, ids: Any) -> tuple[Tensor, Seal] | None:
    """A tensor that takes the place of a new ``index``, which holds the NumPy array ``ids``.

    None if an id is negative or huge: those are left to the usual checks.
    """
    rows = ids.reshape(-1, ids.shape[-1])
    highest = rows.view(f"u{rows.itemsize}").max(1).tolist()
    if max(highest) >= NARROW_LIMIT or not _marks_show_writes():
        return None
    ascending, address = (rows[:, :-1] <= rows[:, 1:]).all(1).tolist(), index.data_ptr()
    try:
        marked = torch._lazy_clone(index)
    except RuntimeError:  # not every allocator allows it
        return None
    version = None if marked.is_inference() else marked._version
    has_loops = len(rows) == 1 or bool((rows[0] == rows[1]).any())
    form = (address, rows.shape[1], index.dtype)
    return marked, Seal(*form, version, highest, ascending, int(rows.sum(dtype="int64")), has_loops)
