"""Sparse times dense: ``utils.spmm`` for a sparse ``adj_t``, and ``EdgeIndex.matmul``."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.utils import _spmm

from adaptive_gnn.capture.eligibility import check_for_stock, features_obstacle, index_obstacle
from adaptive_gnn.capture.lazy import algebra
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.graph import records
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ir.reducers import BY_ALIAS, Reducer
from adaptive_gnn.ops.autograd import zeros_for_none
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.rebinding import scriptable

_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_coo)


def _check(index: Tensor, other: Any, value: Any, num_cols: int) -> None:
    """Declines what is not for us. ``index`` has an entry per edge."""
    reason = index_obstacle(index) or features_obstacle(other, index)
    if reason is None and (other.dim() != 2 or other.shape[0] != num_cols):
        reason = "the shapes are not those of a matrix product"
    if reason is None and value is not None:
        reason = features_obstacle(value, index)
        if reason is None and (value.shape != index.shape or value.dtype != other.dtype):
            reason = "the values differ from the index in shape, or from the features in dtype"
    if reason is None and torch.is_autocast_enabled(other.device.type):
        reason = "autocast"
    if reason is not None:
        raise Declined(reason, "spmm")
    if not policy.is_large(other, len(index), len(index) * other.shape[1]):
        usage = None if index.is_cpu else check_for_stock(index, num_cols, "'edge_index'")
        if usage is not None:
            policy.note_use(usage, "spmm")
        if not policy.is_familiar(usage):
            raise Bypassed("small input", "spmm")


def _multiply(src: End, dst: End, other: Tensor, value: Any, reduce: Reducer, ties: str) -> Tensor:
    for known, size in (src, dst):
        known.ids.check(size, "'edge_index'")
    message: Message | None = Message.of_rows(other, 0, src, "spmm")
    if value is not None:
        message = algebra.combined("mul", message, value.unsqueeze(1))
    assert message is not None
    return message.aggregate(dst, reduce, ties)


def _ends(matrix: Tensor) -> tuple[records.Known, records.Known]:
    """The row and the column of each entry."""
    if matrix.layout == torch.sparse_coo:
        return records.lookup_pair(matrix._indices())
    count = matrix._nnz()
    if matrix.layout == torch.sparse_csr:
        rows = records.lookup_offsets(matrix.crow_indices(), count, "crow_indices")
        return rows, records.lookup(matrix.col_indices())
    cols = records.lookup_offsets(matrix.ccol_indices(), count, "ccol_indices")
    return records.lookup(matrix.row_indices()), cols


def _minor_index(matrix: Tensor) -> Tensor:
    if matrix.layout == torch.sparse_coo:
        return matrix._indices()[1]
    return matrix.col_indices() if matrix.layout == torch.sparse_csr else matrix.row_indices()


def spmm(_: Any, src: Any, other: Any, reduce: str = "sum") -> Tensor:
    other = lazy.plain(other, "spmm")
    if isinstance(src, EdgeIndex) or reduce not in ("sum", "add", "mean", "min", "max"):
        raise Declined
    if isinstance(src, torch_geometric.typing.SparseTensor):
        raise Declined("the matrix is a torch_sparse.SparseTensor")
    if type(src) not in PLAIN_TYPES or src.layout not in _LAYOUTS or src.dim() != 2:
        raise Declined
    matrix = src.coalesce() if src.layout == torch.sparse_coo else src
    _check(_minor_index(matrix), other, value := matrix.values(), matrix.shape[1])
    if src.layout == torch.sparse_coo or (
        src.layout == torch.sparse_csc and not other.requires_grad
    ):
        advice = f"Converting sparse tensor from {src.layout}; a CSR matrix needs no sorting"
        warnings.warn(advice, stacklevel=4)  # as stock code warns
    rows, cols = _ends(matrix)
    ends = (cols, matrix.shape[1]), (rows, matrix.shape[0])
    return _multiply(*ends, other, value, BY_ALIAS[reduce], "first")


def matmul(
    _: Any, input: Any, other: Any, value: Any = None, reduce: str = "sum", transpose: bool = False
) -> Tensor:
    other, value = lazy.plain(other, "matmul"), lazy.plain(value, "matmul")
    reducer, data = BY_ALIAS.get(reduce), unwrap(input)
    row, col = (1, 0) if transpose else (0, 1)
    if reducer is None or not (input.is_sorted_by_col if transpose else input.is_sorted_by_row):
        raise Declined
    if not (reducer.is_linear or (reducer.is_extreme and shares_ties(data.device))):
        raise Declined
    _check(data[col], other, value, input.get_sparse_size(col))
    known = records.lookup_pair(data)
    src, dst = ((known[i], input.get_sparse_size(i)) for i in (col, row))
    ties = "first" if torch_geometric.typing.WITH_TORCH_SPARSE else "share"
    out = _multiply(src, dst, other, value, reducer, ties)
    is_one_step = reducer.is_linear and (value is None or not value.requires_grad)
    return zeros_for_none(out) if is_one_step or ties == "first" else out


SEAMS = (
    scriptable(_spmm, "spmm", spmm),
    scriptable(sys.modules[EdgeIndex.__module__], "_spmm", matmul),
)
