"""A sparse matrix of PyTorch's as a graph, and its product with a dense one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle
from adaptive_gnn.device import mode
from adaptive_gnn.graph import Graph, recent, records
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.graph.records import Known
from adaptive_gnn.ir.operator import COPY, PLAIN_TYPES, PRODUCT, describe, operands_of
from adaptive_gnn.ir.reducers import SUM, Reducer
from adaptive_gnn.ops import autograd

_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def is_matrix(matrix: Any) -> bool:
    return (
        type(matrix) in PLAIN_TYPES
        and matrix.layout in _LAYOUTS
        and matrix.dim() == matrix.sparse_dim() == 2
    )


def minor_index(matrix: Tensor) -> Tensor:
    """An index with an id for each entry."""
    if matrix.is_sparse:
        return matrix._indices()[1]
    return matrix.col_indices() if matrix.layout == torch.sparse_csr else matrix.row_indices()


def obstacle(index: Tensor, dense: Any, values: Any, num_cols: int) -> str | None:
    """Why our kernels cannot take the product. ``index`` has an id for each entry."""
    if reason := index_obstacle(index) or features_obstacle(dense, index):
        return reason
    if dense.dim() != 2 or dense.shape[0] != num_cols:
        return "the shapes are not those of a matrix product"
    if values is None or (reason := features_obstacle(values, index)):
        return reason
    if values.shape != index.shape or values.dtype != dense.dtype:
        return "the values differ from the index in shape, or from the features in dtype"
    return None


def between(rows: Known, cols: Known, num_rows: int, num_cols: int) -> Presumed:
    cols.ids.check(num_cols, "'edge_index'")
    rows.ids.check(num_rows, "'edge_index'")
    return Presumed.of(rows.graph(cols, num_cols, num_rows))


def graph_of_pair(pair: Tensor, num_rows: int, num_cols: int) -> Presumed:
    """As :func:`graph_of`, for the ``[2, nnz]`` indices of a COO matrix."""
    if mode.replayed_step():
        return between(*records.lookup_pair(pair), num_rows, num_cols)
    if not records.record_of(pair).views and (found := recent.originals(pair)):
        records.remember_pair(pair, found)
        return between(found[0], found[1], num_rows, num_cols)
    return Presumed(pair, num_cols, num_rows, is_reversed=True)


def graph_of(matrix: Tensor) -> Presumed:
    """With an edge from the column of each entry to its row, in the order of the values."""
    num_rows, num_cols = matrix.shape
    if matrix.is_sparse:
        return graph_of_pair(matrix._indices(), num_rows, num_cols)
    if matrix.layout == torch.sparse_csr:
        rows = records.lookup_offsets(matrix.crow_indices(), matrix._nnz(), "crow_indices")
        cols = records.lookup(matrix.col_indices())
    else:
        cols = records.lookup_offsets(matrix.ccol_indices(), matrix._nnz(), "ccol_indices")
        rows = records.lookup(matrix.row_indices())
    return between(rows, cols, num_rows, num_cols)


def _coalesced(graph: Graph) -> Tensor:
    """The row, the column and one edge of each distinct entry, in order."""
    rows, cols = graph.dst.values.long(), graph.ids("u").values.long()
    keys, edges = (rows * graph.num_src + cols).sort()
    edges = edges[keys.diff(prepend=keys[:1] - 1) != 0]
    return torch.stack([rows[edges], cols[edges], edges])


class _Entries(torch.autograd.Function):
    """The values of a COO matrix that is not coalesced. Its gradient is, as in stock code."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, source: Presumed) -> Tensor:
        ctx.source, ctx.shape = source, matrix.shape
        ctx.set_materialize_grads(False)
        return matrix._values().detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None]:
        if grads[0] is None:
            return None, None
        entries = ctx.source.confirmed().kept("coalesced", _coalesced)
        pattern, values = entries[:2].clone(), grads[0].index_select(0, entries[2])
        options: dict[str, Any] = {"is_coalesced": True, "check_invariants": False}
        return torch.sparse_coo_tensor(pattern, values, ctx.shape, **options), None


def values_of(matrix: Tensor, source: Presumed) -> Tensor:
    """With the gradient of ``torch.sparse.mm``, for a sum."""
    if not matrix.is_sparse or matrix.is_coalesced():
        return matrix.values()
    if autograd.wants_gradient((matrix,)):
        values: Tensor = _Entries.apply(matrix, source)
        return values
    return matrix._values()


def product(
    source: Presumed, dense: Tensor, values: Any, reduce: Reducer = SUM, ties: str = "none"
) -> Tensor:
    """Without ``values``, each entry is 1."""
    tensors = (dense,) if values is None else (dense, values.unsqueeze(1))
    if not (reduce.is_extreme and autograd.wants_gradient(tensors)):
        ties = "none"
    expr, shape = COPY if values is None else PRODUCT, (dense.shape[1],)
    operands = operands_of(tensors, "ue"[: len(tensors)])
    op = describe(expr, operands, shape, "v", reduce, shape, dense.dtype, ties)
    return source.run(lambda graph: autograd.apply(op, graph, tensors))
