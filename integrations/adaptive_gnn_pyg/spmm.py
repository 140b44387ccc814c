"""Sparse times dense: ``utils.spmm`` for a sparse ``adj_t``, and ``EdgeIndex.matmul``."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.utils import _spmm

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import algebra
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.graph import cache
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ops.autograd import zeros_for_none
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn_pyg import bypass, eligibility, reduction, sightings
from adaptive_gnn_pyg.rebinding import scriptable

_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_coo)


def _can_serve(index: Tensor, other: Any, value: Any, num_cols: int) -> bool:
    """``index`` has an entry per edge."""
    reason = eligibility.index_obstacle(index) or eligibility.features_obstacle(other, index)
    if reason is None and (other.dim() != 2 or other.shape[0] != num_cols):
        reason = "the shapes are not those of a matrix product"
    if reason is None and value is not None:
        reason = eligibility.features_obstacle(value, index)
        if reason is None and (value.shape != index.shape or value.dtype != other.dtype):
            reason = "the values differ from the index in shape, or from the features in dtype"
    if reason is None and torch.is_autocast_enabled(other.device.type):
        reason = "autocast"
    if reason is not None:
        reporting.fall_back("spmm", reason)
        return False
    count, work = len(index), len(index) * other.shape[1]
    if bypass.is_large(other, count, work):
        return True
    seen = None if index.is_cpu else sightings.sight(index)
    if bypass.is_familiar(seen):
        return True
    if seen is not None:
        seen.count += 1
        if seen.bound(index) > num_cols:
            eligibility.check_range(cache.lookup(index), num_cols)
    bypass.note("spmm")
    return False


def _multiply(src: End, dst: End, other: Tensor, value: Any, reduce: str, ties: str) -> Tensor:
    eligibility.check_range(*src)
    eligibility.check_range(*dst)
    message: Message | None = Message.of_rows(other, 0, src, "spmm")
    if value is not None:
        message = algebra.combined("mul", message, value.unsqueeze(1))
    assert message is not None
    return message.aggregate(dst, reduce, ties)


def _ends(matrix: Tensor) -> tuple[cache.Known, cache.Known]:
    """The row and the column of each entry."""
    if matrix.layout == torch.sparse_coo:
        return cache.lookup_pair(matrix._indices())
    count = matrix._nnz()
    if matrix.layout == torch.sparse_csr:
        rows = cache.lookup_offsets(matrix.crow_indices(), count, "crow_indices")
        return rows, cache.lookup(matrix.col_indices())
    cols = cache.lookup_offsets(matrix.ccol_indices(), count, "ccol_indices")
    return cache.lookup(matrix.row_indices()), cols


def _minor_index(matrix: Tensor) -> Tensor:
    if matrix.layout == torch.sparse_coo:
        return matrix._indices()[1]
    return matrix.col_indices() if matrix.layout == torch.sparse_csr else matrix.row_indices()


def spmm(original: Callable[..., Any], src: Any, other: Any, reduce: str = "sum") -> Any:
    other = reduction.computed(other, "spmm")
    if isinstance(src, EdgeIndex) or reduce not in ("sum", "add", "mean", "min", "max"):
        return original(src, other, reduce)
    if isinstance(src, torch_geometric.typing.SparseTensor):
        reporting.fall_back("spmm", "the matrix is a torch_sparse.SparseTensor")
    elif type(src) in PLAIN_TYPES and src.layout in _LAYOUTS and src.dim() == 2:
        matrix = src.coalesce() if src.layout == torch.sparse_coo else src
        value = matrix.values()
        if _can_serve(_minor_index(matrix), other, value, matrix.shape[1]):
            if src.layout == torch.sparse_coo or (
                src.layout == torch.sparse_csc and not other.requires_grad
            ):  # as stock code warns
                advice = (
                    f"Converting sparse tensor from {src.layout}; a CSR matrix needs no sorting"
                )
                warnings.warn(advice, stacklevel=4)
            rows, cols = _ends(matrix)
            ends = (cols, matrix.shape[1]), (rows, matrix.shape[0])
            return _multiply(*ends, other, value, reduction.REDUCTIONS[reduce], "first")
    return original(src, other, reduce)


def matmul(
    original: Callable[..., Any],
    input: Any,
    other: Any,
    value: Any = None,
    reduce: str = "sum",
    transpose: bool = False,
) -> Any:
    other, value = reduction.computed(other, "matmul"), reduction.computed(value, "matmul")
    name, data = reduction.REDUCTIONS.get(reduce), eligibility.unwrap(input)
    row, col = (1, 0) if transpose else (0, 1)
    if (
        name is not None
        and (input.is_sorted_by_col if transpose else input.is_sorted_by_row)
        and (name in ("sum", "mean") or shares_ties(data.device))
        and _can_serve(data[col], other, value, input.get_sparse_size(col))
    ):
        known = cache.lookup_pair(data)
        src, dst = ((known[i], input.get_sparse_size(i)) for i in (col, row))
        ties = "first" if torch_geometric.typing.WITH_TORCH_SPARSE else "share"
        out = _multiply(src, dst, other, value, name, ties)
        is_one_step = name in ("sum", "mean") and (value is None or not value.requires_grad)
        return zeros_for_none(out) if is_one_step or ties == "first" else out
    return original(input, other, value, reduce, transpose)


_SPMM = scriptable(_spmm, "spmm", spmm)
_MATMUL = scriptable(sys.modules[EdgeIndex.__module__], "_spmm", matmul)
SEAMS = (_SPMM, _MATMUL)
