"""The arrays of a sparse matrix. Pickles hold them under the original's names, and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.capture.entries import offsets_of, order_by, order_of, ptr2ind
from adaptive_gnn_torch.stand_ins.scatter import segment_csr
from adaptive_gnn_torch.stand_ins.sparse import pickling, utils
from adaptive_gnn_torch.stand_ins.sparse.utils import BadArgument, get_layout

CACHES = ("rowcount", "colptr", "colcount", "csr2csc", "csc2csr")
ARRAYS = ("row", "rowptr", "col", "value", *CACHES)


def _sizes(given: Sequence[Any] | None) -> list[Any]:
    given = (None, None) if given is None else given
    if len(given) != 2:
        raise BadArgument(f"sparse_sizes must be the rows and the columns, got {given}")
    return [None if size is None else checks.size(size, "sparse_sizes") for size in given]


def _has(name: str) -> Callable[[SparseStorage], bool]:
    return lambda self: getattr(self, f"_{name}") is not None


class SparseStorage:
    """Entries by row and then by column. It has ``row`` or ``rowptr``, and derives the rest."""

    __module__ = "torch_sparse.storage"
    __reduce_ex__ = pickling.reduced

    _row: Tensor | None
    _rowptr: Tensor | None
    _col: Tensor
    _value: Tensor | None
    _sparse_sizes: tuple[int, int]
    _rowcount: Tensor | None
    _colptr: Tensor | None
    _colcount: Tensor | None
    _csr2csc: Tensor | None
    _csc2csr: Tensor | None

    def __init__(
        self,
        row: Tensor | None = None,
        rowptr: Tensor | None = None,
        col: Tensor | None = None,
        value: Tensor | None = None,
        sparse_sizes: Sequence[int | None] | None = None,
        rowcount: Tensor | None = None,
        colptr: Tensor | None = None,
        colcount: Tensor | None = None,
        csr2csc: Tensor | None = None,
        csc2csr: Tensor | None = None,
        is_sorted: bool = False,
        trust_data: bool = False,
    ) -> None:
        col = self._col = utils.vector(col, "col")
        count, (rows, cols) = len(col), _sizes(sparse_sizes)

        def array(ids: Tensor | None, name: str, length: int | None) -> Tensor | None:
            return None if ids is None else utils.vector(ids, name, col, length)

        self._row = array(row, "row", count)
        self._rowptr = array(rowptr, "rowptr", None if rows is None else rows + 1)
        if self._rowptr is not None:
            rows = len(self._rowptr) - 1
            if not trust_data:
                utils.check_offsets(self._rowptr, count, "rowptr")
        elif self._row is None:
            raise BadArgument("a sparse matrix needs row or rowptr")
        if self._row is not None and (rows is None or not trust_data):
            rows = utils.extent(self._row, rows, "row")
        if cols is None or not trust_data:
            cols = utils.extent(col, cols, "col")
        self._sparse_sizes = (rows, cols)
        self._rowcount = array(rowcount, "rowcount", rows)
        self._colptr = array(colptr, "colptr", cols + 1)
        self._colcount = array(colcount, "colcount", cols)
        self._csr2csc = array(csr2csc, "csr2csc", count)
        self._csc2csr = array(csc2csr, "csc2csr", count)
        self.set_value_(value, "coo")
        if not is_sorted:
            self.sort_()

    @classmethod
    def of(cls, sizes: Sequence[int], **arrays: Tensor | None) -> SparseStorage:
        """From arrays that are known to be valid."""
        storage = object.__new__(cls)
        for name in ARRAYS:
            setattr(storage, f"_{name}", arrays.get(name))
        storage._sparse_sizes = (sizes[0], sizes[1])
        return storage

    @classmethod
    def empty(cls) -> SparseStorage:
        nothing = torch.empty(0, dtype=torch.int64)
        return cls.of((0, 0), row=nothing, col=nothing.clone())

    def arrays(self) -> dict[str, Tensor]:
        """Those that it has now."""
        found = {name: getattr(self, f"_{name}") for name in ARRAYS}
        return {name: array for name, array in found.items() if array is not None}

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> SparseStorage:
        return self.of(self._sparse_sizes, **{k: function(a) for k, a in self.arrays().items()})

    def values_at(self, entries: Tensor) -> Tensor | None:
        return None if self._value is None else self._value.index_select(0, entries)

    def at(self, entries: Tensor) -> SparseStorage:
        """These entries alone, in this order."""
        row, col = self.row().index_select(0, entries), self._col.index_select(0, entries)
        return self.of(self._sparse_sizes, row=row, col=col, value=self.values_at(entries))

    def sort_(self) -> SparseStorage:
        if len(self._col) > 1 and utils.steps(self.row(), self._col).min() < 0:
            ordered = self.at(order_of(self.row(), self._col, self._sparse_sizes))
            self._row, self._col, self._value = ordered._row, ordered._col, ordered._value
            self._csr2csc = self._csc2csr = None
        return self

    has_row, has_rowptr, has_value = _has("row"), _has("rowptr"), _has("value")
    has_rowcount, has_colptr, has_colcount = _has("rowcount"), _has("colptr"), _has("colcount")
    has_csr2csc, has_csc2csr = _has("csr2csc"), _has("csc2csr")

    def row(self) -> Tensor:
        if self._row is None:
            self._row = ptr2ind(self.rowptr(), len(self._col))
        return self._row

    def rowptr(self) -> Tensor:
        if self._rowptr is None:
            self._rowptr = utils.ind2ptr(self.row(), self._sparse_sizes[0])
        return self._rowptr

    def col(self) -> Tensor:
        return self._col

    def value(self) -> Tensor | None:
        return self._value

    def rowcount(self) -> Tensor:
        if self._rowcount is None:
            self._rowcount = self.rowptr().diff()
        return self._rowcount

    def colptr(self) -> Tensor:
        if self._colptr is None:
            self._colptr = offsets_of(self.colcount())
        return self._colptr

    def colcount(self) -> Tensor:
        if self._colcount is None:
            if self._colptr is None:
                self._colcount = self._col.bincount(minlength=self._sparse_sizes[1])
            else:
                self._colcount = self._colptr.diff()
        return self._colcount

    def csr2csc(self) -> Tensor:
        if self._csr2csc is None:
            if self._csc2csr is None:
                self._csr2csc = order_by(self._col)
            else:
                self._csr2csc = utils.inverse(self._csc2csr)
        return self._csr2csc

    def csc2csr(self) -> Tensor:
        if self._csc2csr is None:
            self._csc2csr = utils.inverse(self.csr2csc())
        return self._csc2csr

    def fill_cache_(self) -> SparseStorage:
        for name in ARRAYS:
            getattr(self, name)()
        return self

    def clear_cache_(self) -> SparseStorage:
        for name in CACHES:
            setattr(self, f"_{name}", None)
        return self

    def cached_keys(self) -> list[str]:
        return [name for name in self.arrays() if name in CACHES]

    def num_cached_keys(self) -> int:
        return len(self.cached_keys())

    def in_own_order(self, per_entry: Tensor, layout: str | None, name: str) -> Tensor:
        col = self._col
        if per_entry.shape[:1] != col.shape or per_entry.device != col.device:
            raise BadArgument(
                f"{name} must have a row for each of the {len(col)} entries on {col.device}, "
                f"got the shape {list(per_entry.shape)} on {per_entry.device}"
            )
        is_by_column = get_layout(layout) == "csc"
        return per_entry.index_select(0, self.csc2csr()) if is_by_column else per_entry.contiguous()

    def set_value_(self, value: Tensor | None, layout: str | None = None) -> SparseStorage:
        self._value = None if value is None else self.in_own_order(value, layout, "value")
        return self

    def set_value(self, value: Tensor | None, layout: str | None = None) -> SparseStorage:
        value = None if value is None else self.in_own_order(value, layout, "value")
        return self.of(self._sparse_sizes, **self.arrays() | {"value": value})

    def sparse_sizes(self) -> tuple[int, int]:
        return self._sparse_sizes

    def sparse_size(self, dim: int) -> int:
        return self._sparse_sizes[dim]

    def sparse_resize(self, sparse_sizes: Sequence[int]) -> SparseStorage:
        sizes, count = _sizes(sparse_sizes), len(self._col)
        for side, size, before in zip(("row", "col"), sizes, self._sparse_sizes, strict=True):
            if size < before:
                utils.extent(getattr(self, side)(), size, side)
        arrays, growth = self.arrays(), [sizes[i] - self._sparse_sizes[i] for i in (0, 1)]
        for name in arrays.keys() & {"rowptr", "rowcount", "colptr", "colcount"}:
            more, fill = growth[name.startswith("col")], count if name.endswith("ptr") else 0
            arrays[name] = torch.constant_pad_nd(arrays[name], (0, more), fill)
        return self.of(sizes, **arrays)

    def sparse_reshape(self, num_rows: int, num_cols: int) -> SparseStorage:
        total = self._sparse_sizes[0] * self._sparse_sizes[1]
        rows = total // num_cols if num_rows == -1 and num_cols > 0 else num_rows
        cols = total // num_rows if num_cols == -1 and num_rows > 0 else num_cols
        if min(rows, cols) <= 0 or rows * cols != total:
            raise BadArgument(f"{self._sparse_sizes} cannot be reshaped to {num_rows, num_cols}")
        places = self._col.add(self.row(), alpha=self._sparse_sizes[1])
        return self.of((rows, cols), row=places // cols, col=places % cols, value=self._value)

    def is_coalesced(self) -> bool:
        return bool((utils.steps(self.row(), self._col) > 0).all())

    def coalesce(self, reduce: str = "add") -> SparseStorage:
        steps = utils.steps(row := self.row(), col := self._col)
        least, value = int(steps.min()) if len(steps) else 1, self._value
        if least > 0:
            return self
        if least < 0:
            ordered = self.at(order_of(row, col, self._sparse_sizes))
            row, col, value = ordered.row(), ordered._col, ordered._value
            steps = utils.steps(row, col)
        bounds = torch.constant_pad_nd(steps, (1, 1), 1).nonzero()[:, 0]
        row, col = row.index_select(0, bounds[:-1]), col.index_select(0, bounds[:-1])
        value = None if value is None else segment_csr(value, bounds, reduce=reduce)
        return self.of(self._sparse_sizes, row=row, col=col, value=value)

    def copy(self) -> SparseStorage:
        return self.of(self._sparse_sizes, **self.arrays())

    def clone(self) -> SparseStorage:
        return self._mapped(Tensor.clone)

    def type(self, dtype: torch.dtype, non_blocking: bool = False) -> SparseStorage:
        if self._value is None or self._value.dtype == dtype:
            return self
        return self.set_value(self._value.to(dtype, non_blocking=non_blocking), "coo")

    def type_as(self, tensor: Tensor, non_blocking: bool = False) -> SparseStorage:
        return self.type(tensor.dtype, non_blocking)

    def to_device(self, device: Any, non_blocking: bool = False) -> SparseStorage:
        if torch.empty(0, device=device).device == self._col.device:
            return self
        return self._mapped(lambda array: array.to(device, non_blocking=non_blocking))

    def device_as(self, tensor: Tensor, non_blocking: bool = False) -> SparseStorage:
        return self.to_device(tensor.device, non_blocking)

    def cuda(self) -> SparseStorage:
        return self.to_device("cuda")

    def pin_memory(self) -> SparseStorage:
        return self._mapped(Tensor.pin_memory)

    def is_pinned(self) -> bool:
        return all(array.is_pinned() for array in self.arrays().values())

    def share_memory_(self) -> SparseStorage:
        for array in self.arrays().values():
            array.share_memory_()
        return self

    def is_shared(self) -> bool:
        return all(array.is_shared() for array in self.arrays().values())
