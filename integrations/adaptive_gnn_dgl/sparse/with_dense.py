"""Products of a matrix with dense tensors, its reductions and its softmax.

DGL puts a batch in the last dimension, and our kernels take it before the features.
"""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.ir.reducers import MAX, MEAN, MIN, PROD, SUM
from adaptive_gnn_dgl.sparse import operators
from adaptive_gnn_dgl.sparse.matrix import Matrix, dense, dimension

REDUCTIONS = {
    "sum": (SUM, torch.sum),
    "smax": (MAX, torch.amax),
    "smin": (MIN, torch.amin),
    "smean": (MEAN, torch.mean),
    "sprod": (PROD, torch.prod),
}


def _of_one_dtype(where: str, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    if left.dtype == right.dtype:
        return left, right
    if not torch.is_autocast_enabled(left.device.type):
        raise RuntimeError(f"{where} needs one dtype, got {left.dtype} and {right.dtype}")
    dtype = torch.promote_types(left.dtype, right.dtype)
    return left.to(dtype), right.to(dtype)


def resized(values: Tensor, count: int) -> Tensor:
    """The first ``count`` rows, with zeros for those that it lacks."""
    if count <= len(values):
        return values if count == len(values) else values[:count]
    return torch.cat([values, values.new_zeros(count - len(values), *values.shape[1:])])


def spmm(matrix: Matrix, x: Tensor) -> Tensor:
    pattern, x = matrix.pattern, dense(x, "the dense operand", matrix.device())
    values, x = _of_one_dtype("spmm", matrix.values, x)
    if x.shape[:1] != (pattern.shape[1],) or x.shape[2:] != values.shape[1:]:
        raise RuntimeError(
            f"spmm cannot multiply {(*pattern.shape, *values.shape[1:])} by {tuple(x.shape)}. "
            "It takes (n, m) by (m,) or (m, k), and (n, m, b) by (m, k, b)."
        )
    if matrix.is_diag():
        scales = values if x.dim() == 1 else values.unsqueeze(1)
        return resized(scales * x[: pattern.nnz], pattern.shape[0])
    if x.dim() == 1:
        return operators.spmm(pattern, values, x)
    if x.dim() == 2:
        return operators.spmm(pattern, values.unsqueeze(1), x)
    return operators.spmm(pattern, values.unsqueeze(2), x.mT.contiguous()).mT.contiguous()


def sddmm(matrix: Matrix, left: Tensor, right: Tensor) -> Matrix:
    pattern, values = matrix.pattern, matrix.values
    left, right = dense(left, "X1", pattern.device), dense(right, "X2", pattern.device)
    given = f"{tuple(left.shape)} by {tuple(right.shape)}"
    left = left.unsqueeze(1) if left.dim() == 1 else left
    right = right.unsqueeze(0) if right.dim() == 1 else right
    if not (
        left.dim() == right.dim() in (2, 3)
        and (len(left), right.shape[1]) == pattern.shape
        and (left.shape[1], left.shape[2:]) == (len(right), right.shape[2:])
        and values.shape[1:] in ((), left.shape[2:])
    ):
        raise RuntimeError(
            f"sddmm cannot multiply {given} at the entries of "
            f"{(*pattern.shape, *values.shape[1:])}. At (n, m) it takes (n,) by (m,) and "
            "(n, k) by (k, m); at (n, m) or (n, m, b) it takes (n, k, b) by (k, m, b)."
        )
    left, right = _of_one_dtype("sddmm", left, right)
    sides = left.movedim(1, -1).contiguous(), right.movedim(0, -1).contiguous()
    dots = operators.sddmm(pattern, *sides)
    return Matrix(pattern, dots * (values if values.dim() == dots.dim() else values.unsqueeze(1)))


def reduce(matrix: Matrix, name: str, dim: int | None) -> Tensor:
    if name not in REDUCTIONS:
        raise RuntimeError(f"rtype must be one of {', '.join(REDUCTIONS)}, got {name!r}")
    reducer, over_all = REDUCTIONS[name]
    if dim is None:
        return over_all(matrix.values, 0)  # type: ignore[operator]
    return operators.reduce(matrix.pattern, matrix.values, reducer, 1 - dimension(dim))


def softmax(matrix: Matrix, dim: int) -> Matrix:
    weights = operators.softmax(matrix.pattern, matrix.values, 1 - dimension(dim))
    return Matrix(matrix.pattern, weights)
