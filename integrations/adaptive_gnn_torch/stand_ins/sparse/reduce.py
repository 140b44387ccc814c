"""Reductions of the entries: of all, of each column or row, or within each value."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn_torch.stand_ins.scatter import scatter, segment_csr
from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor, method

REDUCTIONS = ("sum", "add", "mean", "min", "max")


def reduction(src: SparseTensor, dim: int | None = None, reduce: str = "sum") -> Tensor:
    """Without values, a sum counts entries and the others give ones, also for an empty row."""
    checks.choice(reduce, "reduce", REDUCTIONS)
    own, value, reduce = src.storage, src.storage.value(), "sum" if reduce == "add" else reduce
    dim = None if dim is None else utils.axis(dim, src.dim())
    if value is None:
        if reduce != "sum":
            shape = () if dim is None else (src.size(1 - dim),)
            return own.col().new_ones(shape, dtype=torch.float32)
        if dim is None:
            return own.col().new_full((), src.nnz(), dtype=torch.float32)
        return (own.rowcount() if dim else own.colcount()).float()
    out: Tensor
    if dim is None:
        out = getattr(value, reduce)()
    elif dim == 0 or (dim == 1 and reduce == "sum"):
        ids = own.row() if dim else own.col()
        out = scatter(value, ids, 0, dim_size=src.size(1 - dim), reduce=reduce)
    elif dim == 1:
        out = segment_csr(value, own.rowptr(), reduce=reduce)
    else:
        found = getattr(value, reduce)(dim - 1)
        out = found if isinstance(found, Tensor) else found.values
    return out


@method()
def sum(src: SparseTensor, dim: int | None = None) -> Tensor:
    return reduction(src, dim, "sum")


@method()
def mean(src: SparseTensor, dim: int | None = None) -> Tensor:
    return reduction(src, dim, "mean")


@method()
def min(src: SparseTensor, dim: int | None = None) -> Tensor:
    return reduction(src, dim, "min")


@method()
def max(src: SparseTensor, dim: int | None = None) -> Tensor:
    return reduction(src, dim, "max")
