"""The diagonal, or the one that lies ``k`` columns to its right."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor, build, method, wrap


def _with_counts(out: SparseTensor, src: SparseTensor) -> SparseTensor:
    """As in the original, it has the counts that ``src`` has."""
    if src.storage.has_rowcount():
        out.storage.rowcount()
    if src.storage.has_colcount():
        out.storage.colcount()
    return out


def _others(src: SparseTensor, k: int) -> Tensor:
    return (src.storage.col() - src.storage.row() != k).nonzero()[:, 0]


@method()
def remove_diag(src: SparseTensor, k: int = 0) -> SparseTensor:
    return _with_counts(wrap(src.storage.at(_others(src, k))), src)


@method()
def set_diag(src: SparseTensor, values: Tensor | None = None, k: int = 0) -> SparseTensor:
    """``values`` are ones by default. A matrix without values stays without."""
    (row, col, value), first, kept = src.coo(), max(-k, 0), _others(src, k)
    count = max(min(src.size(0), src.size(1) - k) - first, 0)
    new = torch.arange(count, device=row.device)
    # The two sorted lists are merged by counting, for each entry, the other list's before it.
    passed = (row - first + (col - row > k)).index_select(0, kept).clamp_(0, count)
    places = passed.bincount(minlength=count + 1)[:count].cumsum(0) + new
    is_old = torch.ones(len(kept) + count, dtype=torch.bool, device=row.device)
    is_old.index_fill_(0, places, False)
    order = torch.empty_like(is_old, dtype=torch.int64).masked_scatter_(is_old, kept)
    order.index_copy_(0, places, new + len(row))
    if value is not None:
        diagonal = value.new_empty(count, *value.shape[1:])
        diagonal[:] = 1 if values is None else values
        value = torch.cat([value, diagonal])
    row, col = torch.cat([row, new + first]), torch.cat([col, new + (first + k)])
    both = build(src.sparse_sizes(), row=row, col=col, value=value)
    return _with_counts(wrap(both.storage.at(order)), src)


@method()
def fill_diag(src: SparseTensor, fill_value: float, k: int = 0) -> SparseTensor:
    value = src.storage.value()
    return set_diag(src, None if value is None else value.new_full((), fill_value), k)


@method()
def get_diag(src: SparseTensor) -> Tensor:
    (row, col, _), value = src.coo(), src.values_or_ones()
    entries = (row == col).nonzero()[:, 0]
    out = value.new_zeros(min(src.sparse_sizes()), *value.shape[1:])
    return out.index_put_((row[entries],), value[entries])
