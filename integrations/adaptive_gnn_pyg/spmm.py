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

from adaptive_gnn.capture import sparse
from adaptive_gnn.capture.eligibility import check_for_stock
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.graph import records
from adaptive_gnn.ir.reducers import BY_ALIAS
from adaptive_gnn.ops.autograd import for_saving, zeros_for_none
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.rebinding import scriptable


def _check(index: Tensor, other: Any, value: Any, num_cols: int) -> None:
    """Declines what is not for us. ``index`` has an entry per edge."""
    reason = sparse.obstacle(index, other, value, num_cols)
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


def _by_extension(src: Any, other: Tensor, reduce: str) -> Tensor:
    """Its ``matmul`` is ours, real or not. On the CPU, stock code would often go round it."""
    if not src.nnz():
        raise Declined
    if torch_geometric.typing.WITH_TORCH_SPARSE:
        if other.dim() != 2:
            raise Declined
        _check(src.storage.col(), other, None, src.size(1))
    out: Tensor = src.matmul(other, reduce)
    return out


def spmm(_: Any, src: Any, other: Any, reduce: str = "sum") -> Tensor:
    other = lazy.plain(other, "spmm")
    if isinstance(src, EdgeIndex) or reduce not in ("sum", "add", "mean", "min", "max"):
        raise Declined
    if isinstance(src, torch_geometric.typing.SparseTensor):
        return _by_extension(src, other, reduce)
    if not sparse.is_matrix(src):
        raise Declined
    matrix = src.coalesce() if src.layout == torch.sparse_coo else src
    _check(sparse.minor_index(matrix), other, value := matrix.values(), matrix.shape[1])
    if src.layout == torch.sparse_coo or (
        src.layout == torch.sparse_csc and not other.requires_grad
    ):
        advice = f"Converting sparse tensor from {src.layout}; a CSR matrix needs no sorting"
        warnings.warn(advice, stacklevel=4)  # as stock code warns
    return sparse.product(sparse.graph_of(matrix), other, value, BY_ALIAS[reduce], "first")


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
    source = sparse.between(known[row], known[col], *map(input.get_sparse_size, (row, col)))
    ties = "first" if torch_geometric.typing.WITH_TORCH_SPARSE else "share"
    is_one_step = reducer.is_linear and (value is None or not value.requires_grad)
    out = sparse.product(source, for_saving(other, not is_one_step), value, reducer, ties)
    return zeros_for_none(out) if is_one_step or ties == "first" else out


SEAMS = (
    scriptable(_spmm, "spmm", spmm),
    scriptable(sys.modules[EdgeIndex.__module__], "_spmm", matmul),
)
