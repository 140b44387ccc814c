"""Sparse times dense on our operators, for our matrices and for the real package's.

Nothing is kept on a matrix. Its ids are found by their content on each call, so no edit is missed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture import sparse
from adaptive_gnn.capture.eligibility import index_obstacle
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.graph import records
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.operator import COPY, PRODUCT, describe, operands_of
from adaptive_gnn.ir.reducers import BY_ALIAS, MAX, SUM, Reducer
from adaptive_gnn.ops import autograd, extremes


def _extreme(source: Presumed, dense: Tensor, values: Tensor | None, reduce: Reducer) -> Tensor:
    """NaN never wins, the first of a tie does, and the search starts at the last finite number."""
    tensors = (dense,) if values is None else (dense, values.unsqueeze(1))
    ties, shape = "first" if autograd.wants_gradient(tensors) else "none", (dense.shape[1],)
    expr, operands = COPY if values is None else PRODUCT, operands_of(tensors, "ue"[: len(tensors)])
    op = describe(expr, operands, shape, "v", reduce, shape, dense.dtype, ties)
    no_rows = dense.new_empty(0, dtype=torch.int64)
    out = extremes.extreme(op, source.confirmed(), tensors, (), no_rows)
    limit = torch.finfo(out.dtype).max
    out.detach().clamp_(*((-limit, None) if reduce is MAX else (None, limit)))
    return out


def _product(
    graph: Callable[[], Presumed], ids: tuple[Tensor, Tensor], values: Any, dense: Any, by: Reducer
) -> Tensor:
    """``dense`` is ``[..., columns, width]``. ``ids`` ends in the column of each entry."""
    batched = dense.movedim(-2, 0) if dense.dim() > 2 else dense
    flat = batched.flatten(1)
    if reason := index_obstacle(ids[0]) or sparse.obstacle(ids[1], flat, values, len(flat)):
        raise Declined(reason)
    run = _extreme if by.is_extreme else sparse.product
    out = run(graph(), flat, values, by)
    if dense.dim() == 2:
        return out
    return out.view(len(out), *batched.shape[1:]).movedim(0, -2).contiguous()


def with_matrix(src: Any, other: Tensor, reduce: str) -> Tensor:
    """Raises ``Declined``. The sizes fit."""
    own, (num_rows, num_cols) = src.storage, src.sparse_sizes()
    col, values, other = own.col(), lazy.plain(own.value(), "matmul"), lazy.plain(other, "matmul")
    rows = own.rowptr() if own.has_rowptr() else own.row()

    def graph() -> Presumed:
        is_compressed = rows is own._rowptr
        known = (
            records.lookup_offsets(rows, len(col), "rowptr")
            if is_compressed
            else records.lookup(rows)
        )
        return sparse.between(known, records.lookup(col), num_rows, num_cols)

    values = None if values is None else values.to(other.dtype)
    return _product(graph, (rows, col), values, other, BY_ALIAS[reduce])


def with_pairs(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    """As :func:`with_matrix`, for entries in any order."""
    dtype = torch.promote_types(value.dtype, matrix.dtype)
    value, matrix = (lazy.plain(tensor, "spmm").to(dtype) for tensor in (value, matrix))
    return _product(lambda: Presumed(index, n, m, True), (index[0], index[1]), value, matrix, SUM)
