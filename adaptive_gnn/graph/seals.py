"""What the host found in an index that it sent to a GPU, for as long as that is surely true.

The index's storage is marked copy-on-write, with no other owner. PyTorch removes the mark, and
copies nothing, as soon as anybody asks for a pointer through which the memory could be written: an
operation in place, one through ``.data``, DLPack, ``data_ptr()`` or a collective. While the mark
stands, the ids need no check.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph.ids import NARROW_LIMIT

_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]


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

    def holds(self, index: Tensor, version: int | None) -> bool:
        return version == self.version and _is_marked(index)

    def key(self, row: int) -> tuple[Any, ...]:
        """That of the row among a record's views. Asking the index itself would break the seal."""
        return self.address + row * self.length * self.dtype.itemsize, self.length, 1, self.dtype

    def rows_in(self, index: Tensor) -> range | None:
        """The rows that a view of the storage consists of; None if it is any other view."""
        shape, length = index.shape, self.length
        if index.dtype is not self.dtype or shape[-1] != length or not index.is_contiguous():
            return None
        first, rest = divmod(index.storage_offset(), length)
        return None if rest else range(first, first + shape.numel() // length)


def sealed(index: Tensor, ids: Any) -> tuple[Tensor, Seal] | None:
    """A tensor that takes the place of a new ``index``, which holds the NumPy array ``ids``.

    None if an id is negative or huge: those are left to the usual checks.
    """
    rows = ids.reshape(-1, ids.shape[-1])
    highest = rows.view(f"u{rows.itemsize}").max(1).tolist()
    if max(highest) >= NARROW_LIMIT:
        return None
    ascending, address = (rows[:, :-1] <= rows[:, 1:]).all(1).tolist(), index.data_ptr()
    try:
        marked = torch._lazy_clone(index)
    except RuntimeError:  # not every allocator allows it
        return None
    version = None if marked.is_inference() else marked._version
    form = (address, rows.shape[1], index.dtype)
    return marked, Seal(*form, version, highest, ascending, int(rows.sum(dtype="int64")))
