"""The operators in plain PyTorch, for what our kernels cannot take, such as integers."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ir.reducers import MAX, SUM, Reducer
from adaptive_gnn_dgl.sparse.patterns import Pattern


def _onto(values: Tensor, ids: Tensor, size: int, reducer: Reducer) -> Tensor:
    wide = values.to(accumulator(values.dtype)) if values.is_floating_point() else values
    out = wide.new_zeros(size, *values.shape[1:])
    if reducer is SUM:
        return out.index_add(0, ids, wide).to(values.dtype)
    spread = align(ids, values.dim() - 1).expand_as(values)
    out = out.scatter_reduce(0, spread, wide, reducer.aliases[0], include_self=False)
    return out.to(values.dtype)


def spmm(pattern: Pattern, values: Tensor, dense: Tensor) -> Tensor:
    """``values`` has as many dimensions as ``dense``, with 1 in the last."""
    rows, cols = pattern.checked_indices().long()
    return _onto(values * dense.index_select(0, cols), rows, pattern.shape[0], SUM)


def sddmm(pattern: Pattern, of_rows: Tensor, of_cols: Tensor) -> Tensor:
    """For each entry, the dot product over the last dimension."""
    rows, cols = pattern.checked_indices().long()
    products = of_rows.index_select(0, rows) * of_cols.index_select(0, cols)
    return products.sum(-1, dtype=products.dtype)


def reduce(pattern: Pattern, values: Tensor, reducer: Reducer, kept: int) -> Tensor:
    """A result for each row, or if ``kept`` is 1 for each column. It is 0 without entries."""
    return _onto(values, pattern.checked_indices()[kept].long(), pattern.shape[kept], reducer)


def softmax(pattern: Pattern, values: Tensor, kept: int) -> Tensor:
    ids, size = pattern.checked_indices()[kept].long(), pattern.shape[kept]
    weights = torch.exp(values - _onto(values.detach(), ids, size, MAX).index_select(0, ids))
    return weights / _onto(weights, ids, size, SUM).index_select(0, ids)
