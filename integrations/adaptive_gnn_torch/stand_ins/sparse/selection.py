"""Parts of a matrix, and the matrix in another order."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.entries import spans
from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor, build, method, wrap
from adaptive_gnn_torch.stand_ins.sparse.utils import BadArgument, BadId


@method()
def t(src: SparseTensor) -> SparseTensor:
    own, order = src.storage, src.storage.csr2csc()
    row, col, value = wrap(own.at(order)).coo()
    rows = {"row": col, "rowptr": own._colptr, "rowcount": own._colcount}
    cols = {"col": row, "colptr": own._rowptr, "colcount": own._rowcount}
    orders = {"csr2csc": own._csc2csr, "csc2csr": order}
    return build(own.sparse_sizes()[::-1], value=value, **rows, **cols, **orders)


@method()
def narrow(src: SparseTensor, dim: int, start: int, length: int) -> SparseTensor:
    own, dim = src.storage, utils.axis(dim, src.dim())
    start, length, size = operator.index(start), operator.index(length), src.size(dim)
    start += size if start < 0 else 0
    if not 0 <= start <= (end := start + length) <= size:
        raise BadId(f"[{start}, {end}) is out of range for dimension {dim}, of size {size}")
    if dim > 1:
        return src.set_value(src.values_or_ones().narrow(dim - 1, start, length), "coo")
    if dim == 1:
        kept = own.at(((own.col() >= start) & (own.col() < end)).nonzero()[:, 0])
        row, col, value = wrap(kept).coo()
        return build((src.size(0), length), row=row, col=col - start, value=value)
    rowptr, col, value = src.csr()
    first, last = torch.stack([rowptr[start], rowptr[end]]).tolist()
    rowptr, value = rowptr[start : end + 1] - first, None if value is None else value[first:last]
    return build((length, src.size(1)), rowptr=rowptr, col=col[first:last], value=value)


@method()
def __narrow_diag__(
    src: SparseTensor, start: tuple[int, int], length: tuple[int, int]
) -> SparseTensor:
    """One block of a matrix that ``cat`` has stacked along the diagonal."""
    rowptr, col, value = narrow(src, 0, start[0], length[0]).csr()
    return build([*map(int, length)], rowptr=rowptr, col=col - start[1], value=value)


@method()
def select(src: SparseTensor, dim: int, idx: int) -> SparseTensor:
    """The dimension stays, with size 1."""
    return narrow(src, dim, idx, 1)


@method()
def index_select(src: SparseTensor, dim: int, idx: Tensor) -> SparseTensor:
    own, dim = src.storage, utils.axis(dim, src.dim())
    idx = utils.chosen(idx, src.size(dim), own.col(), "idx")
    if dim > 1:
        return src.set_value(src.values_or_ones().index_select(dim - 1, idx), "coo")
    if dim == 0:
        rowptr, row, entries = spans(own.rowptr(), idx)
        col, value = own.col().index_select(0, entries), own.values_at(entries)
        return build((len(idx), src.size(1)), row=row, rowptr=rowptr, col=col, value=value)
    colptr, col, places = spans(own.colptr(), idx)
    entries = own.csr2csc().index_select(0, places)
    row, order = own.row().index_select(0, entries).sort(stable=True)
    col, value = col[order], own.values_at(entries[order])
    return build((src.size(0), len(idx)), row=row, col=col, value=value, colptr=colptr)


def _checked_mask(mask: Tensor, size: int, src: SparseTensor) -> Tensor:
    if mask.dtype not in (torch.bool, torch.uint8) or mask.shape != (size,):
        found = f"{mask.dtype} of the shape {list(mask.shape)}"
        raise BadId(f"the mask must be a vector of {size} booleans, got {found}")
    return mask.to(src.device(), torch.bool)


@method()
def masked_select(src: SparseTensor, dim: int, mask: Tensor) -> SparseTensor:
    dim = utils.axis(dim, src.dim())
    mask = _checked_mask(mask, src.size(dim), src)
    if dim != 1:
        return index_select(src, dim, mask.nonzero()[:, 0])
    row, col, value = masked_select_nnz(src, mask[src.storage.col()], "coo").coo()
    return build((src.size(0), int(mask.sum())), row=row, col=mask.cumsum(0)[col] - 1, value=value)


@method()
def index_select_nnz(src: SparseTensor, idx: Tensor, layout: str | None = None) -> SparseTensor:
    own = src.storage
    idx = utils.chosen(idx, src.nnz(), own.col(), "idx")
    return wrap(own.at(own.csr2csc()[idx] if utils.get_layout(layout) == "csc" else idx).sort_())


@method()
def masked_select_nnz(src: SparseTensor, mask: Tensor, layout: str | None = None) -> SparseTensor:
    mask = src.storage.in_own_order(_checked_mask(mask, src.nnz(), src), layout, "mask")
    return wrap(src.storage.at(mask.nonzero()[:, 0]))


def check_square(src: SparseTensor, purpose: str) -> None:
    if not src.is_quadratic():
        raise BadArgument(f"{purpose} needs a square matrix, got {src.sparse_sizes()}")


@method()
def permute(src: SparseTensor, perm: Tensor) -> SparseTensor:
    check_square(src, "permute")
    return index_select(index_select(src, 0, perm), 1, perm)


def _along(src: SparseTensor, dim: int, item: Any) -> SparseTensor:
    if isinstance(item, slice):
        ids = range(*item.indices(src.size(dim)))
        if ids.step == 1:
            return src if len(ids) == src.size(dim) else narrow(src, dim, ids.start, len(ids))
        item = list(ids)
    is_empty_list = isinstance(item, list | tuple) and not item
    item = torch.as_tensor(item, dtype=torch.int64 if is_empty_list else None)
    if item.dtype in (torch.bool, torch.uint8):
        return masked_select(src, dim, item)
    return index_select(src, dim, item) if item.dim() else select(src, dim, item)


@method()
def __getitem__(src: SparseTensor, index: Any) -> SparseTensor:
    """Each item selects along its own dimension, so two lists give all their crossings."""
    items = list(index) if isinstance(index, tuple) else [index]
    gaps = [place for place, item in enumerate(items) if item is ...]
    spare = src.dim() - len(items) + len(gaps)
    if len(gaps) > 1 or spare < 0 or any(item is None for item in items):
        raise IndexError(f"{index!r} is no index for a sparse matrix of the sizes {src.sizes()}")
    for gap in gaps:
        items[gap : gap + 1] = [slice(None)] * spare
    out = src
    for dim, item in enumerate(items):
        out = _along(out, dim, item)
    return out.copy() if out is src else out
