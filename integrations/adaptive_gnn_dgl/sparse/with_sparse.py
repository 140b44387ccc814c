"""Element-wise operations on two matrices, and their product."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.ir.operator import FLOATS, accumulator
from adaptive_gnn_dgl.sparse.matrix import Matrix, summed
from adaptive_gnn_dgl.sparse.patterns import Coordinates, Diagonal, Distinct, distinct
from adaptive_gnn_dgl.sparse.with_dense import resized


def _check_alike(where: str, a: Matrix, b: Matrix) -> None:
    if a.device() != b.device():
        raise RuntimeError(f"{where} needs one device, got {a.device()} and {b.device()}")
    if a.values.dtype != b.values.dtype:
        raise RuntimeError(f"{where} needs one dtype, got {a.values.dtype} and {b.values.dtype}")


def _are_diagonals(where: str, a: Matrix, b: Matrix) -> bool:
    """Checks the operands of an element-wise operation."""
    _check_alike(where, a, b)
    left, right = ((*m.shape(), *m.values.shape[1:]) for m in (a, b))
    may_broadcast = where != "add" and len(left) == len(right) == 3 and 1 in (left[2], right[2])
    if left != right and not (may_broadcast and left[:2] == right[:2]):
        raise RuntimeError(f"{where} needs one shape, got {left} and {right}")
    return a.is_diag() and b.is_diag()


def _check_no_duplicate(where: str, a: Matrix, b: Matrix) -> None:
    if a.has_duplicate() or b.has_duplicate():
        raise RuntimeError(f"{where} takes no matrix with duplicate entries: coalesce() it first")


def _union(a: Matrix, b: Matrix) -> Distinct:
    """Of the entries of ``a``, and then those of ``b``."""
    if a.pattern is b.pattern:
        indices, slots = a.pattern.distinct()
        return Distinct(indices, slots.repeat(2))
    return distinct(torch.cat([m.pattern.checked_indices().long() for m in (a, b)], 1), a.shape())


def _places(slots: Tensor, count: int) -> Tensor:
    """The entry in each of ``count`` slots, or -1."""
    entries = torch.arange(len(slots), device=slots.device)
    return slots.new_full((count,), -1).index_copy_(0, slots, entries)


def add(a: Matrix, b: Matrix) -> Matrix:
    if _are_diagonals("add", a, b):
        return Matrix(a.pattern, a.values + b.values)
    return summed(_union(a, b), torch.cat([a.values, b.values]), a.shape())


def mul(a: Matrix, b: Matrix) -> Matrix:
    if _are_diagonals("mul", a, b):
        return Matrix(a.pattern, a.values * b.values)
    _check_no_duplicate("mul", a, b)
    indices, slots = _union(a, b)
    in_a, in_b = (_places(own, indices.shape[1]) for own in slots.split([a.nnz(), b.nnz()]))
    both = ((in_a >= 0) & (in_b >= 0)).nonzero().squeeze(1)
    values = a.values.index_select(0, in_a[both]) * b.values.index_select(0, in_b[both])
    return Matrix(Coordinates(indices.index_select(1, both), a.shape()), values)


def div(a: Matrix, b: Matrix) -> Matrix:
    if _are_diagonals("div", a, b):
        return Matrix(a.pattern, a.values / b.values)
    _check_no_duplicate("div", a, b)
    indices, slots = _union(a, b)
    if not indices.shape[1] == a.nnz() == b.nnz():
        raise RuntimeError("div needs two matrices with their entries in the same places")
    in_b = _places(slots[a.nnz() :], b.nnz()).index_select(0, slots[: a.nnz()])
    pattern = Coordinates(a.indices(), a.shape()) if a.is_diag() else a.pattern
    return Matrix(pattern, a.values / b.values.index_select(0, in_b))


def _scaled(matrix: Matrix, dim: int, diagonal: Matrix) -> Matrix:
    """Its rows, or for ``dim`` 1 its columns, times a diagonal that need not be square."""
    pair, values = matrix.pattern.checked_indices(), matrix.values
    pattern, size = matrix.pattern, diagonal.shape()[dim]
    if size != pattern.shape[dim]:
        kept = (pair[dim] < size).nonzero().squeeze(1)
        pair, values = pair.index_select(1, kept), values.index_select(0, kept)
        pattern = Coordinates(pair, (pattern.shape[0], size) if dim else (size, pattern.shape[1]))
    return Matrix(pattern, values * diagonal.values.index_select(0, pair[dim]))


def _as_pytorchs(matrix: Matrix) -> Tensor:
    indices, slots = matrix.pattern.distinct()
    values = matrix.values.index_select(0, _places(slots, len(slots)))
    values = values.to(accumulator(values.dtype)) if values.dtype in FLOATS else values
    return torch.sparse_coo_tensor(
        indices.clone(), values, matrix.shape(), is_coalesced=True, check_invariants=False
    )


def spspmm(a: Matrix, b: Matrix) -> Matrix:
    """PyTorch's product needs memory for the result only, and not for each term of it."""
    _check_alike("spspmm", a, b)
    if a.shape()[1] != b.shape()[0] or a.values.dim() != 1 or b.values.dim() != 1:
        left, right = ((*m.shape(), *m.values.shape[1:]) for m in (a, b))
        raise RuntimeError(f"spspmm cannot multiply {left} by {right}. It takes (n, m) by (m, k).")
    shape = a.shape()[0], b.shape()[1]
    if a.is_diag() and b.is_diag():
        common = min(a.nnz(), b.nnz())
        values = resized(a.values[:common] * b.values[:common], min(shape))
        return Matrix(Diagonal(shape, a.device()), values)
    if a.is_diag() or b.is_diag():
        return _scaled(b, 0, a) if a.is_diag() else _scaled(a, 1, b)
    _check_no_duplicate("spspmm", a, b)
    with torch.autocast(a.device().type, enabled=False):
        product = torch.sparse.mm(_as_pytorchs(a), _as_pytorchs(b)).coalesce()
    return Matrix(Coordinates(product.indices(), shape), product.values().to(a.values.dtype))
