"""The object inside a ``dgl.sparse.SparseMatrix``, and the functions that make one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.device import mode
from adaptive_gnn.ir.operator import INDEX_DTYPES, accumulator
from adaptive_gnn_dgl.sparse import selection
from adaptive_gnn_dgl.sparse.patterns import (
    Compressed,
    Coordinates,
    Diagonal,
    Distinct,
    Lists,
    Pattern,
    Shape,
)

_P = ParamSpec("_P")
_T = TypeVar("_T")


def eager(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Ends a graph of ``torch.compile``, as a call into DGL's own library does."""

    @wraps(function)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        chosen = torch.compiler.disable(function) if mode.is_compiling() else function
        return chosen(*args, **kwargs)

    return run


def dense(value: Any, name: str, device: torch.device | None = None) -> Tensor:
    """Errors are those of DGL's library, which raises nothing but ``RuntimeError``."""
    if not isinstance(value, Tensor) or value.layout is not torch.strided:
        got = getattr(value, "layout", type(value).__name__)
        raise RuntimeError(f"{name} must be a dense tensor, got {got}")
    if device is not None and value.device != device:
        raise RuntimeError(f"{name} is on {value.device}, but the matrix is on {device}")
    return value.plain("dgl.sparse") if type(value) is Lazy else value


def dimension(dim: Any) -> int:
    if dim not in (0, 1):
        raise RuntimeError(f"dim must be 0 or 1, got {dim!r}")
    return int(dim)


class Matrix:
    """The values are the caller's tensor, so edits and gradients reach them."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, dense(values, "val", pattern.device)
        if values.shape[:1] != (pattern.nnz,):
            raise RuntimeError(
                f"val must have a row for each of {pattern.nnz} entries, "
                f"got the shape {list(values.shape)}"
            )

    def val(self) -> Tensor:
        return self.values

    def nnz(self) -> int:
        return self.pattern.nnz

    def device(self) -> torch.device:
        return self.pattern.device

    def shape(self) -> Shape:
        return self.pattern.shape

    def is_diag(self) -> bool:
        return isinstance(self.pattern, Diagonal)

    @eager
    def indices(self) -> Tensor:
        return self.pattern.indices()

    def coo(self) -> tuple[Tensor, Tensor]:
        pair = self.indices()
        return pair[0], pair[1]

    @eager
    def csr(self) -> Lists:
        return self.pattern.lists(0)

    @eager
    def csc(self) -> Lists:
        return self.pattern.lists(1)

    @eager
    def transpose(self) -> Matrix:
        return Matrix(self.pattern.transposed(), self.values)

    @eager
    def has_duplicate(self) -> bool:
        return self.pattern.has_duplicate()

    @eager
    def coalesce(self) -> Matrix:
        return summed(self.pattern.distinct(), self.values, self.pattern.shape)

    def _part(self, pattern: Pattern, places: Tensor) -> Matrix:
        return Matrix(pattern, self.values.index_select(0, places))

    @eager
    def index_select(self, dim: int, ids: Tensor) -> Matrix:
        return self._part(*selection.select(self.pattern, dimension(dim), ids))

    def range_select(self, dim: int, start: int, end: int | None) -> Matrix:
        size = self.pattern.shape[dimension(dim)]
        end = size if end is None else end
        if not 0 <= start <= end <= size:
            raise RuntimeError(f"the slice {start}:{end} must rise, and lie within 0:{size}")
        return self.index_select(dim, torch.arange(start, end, device=self.pattern.device))

    @eager
    def sample(self, dim: int, fanout: int, ids: Tensor, replace: bool, bias: bool) -> Matrix:
        if bias and self.values.shape[1:] not in ((), (1,)):
            raise RuntimeError(f"bias needs scalar values, got the shape {list(self.values.shape)}")
        options = fanout, ids, bool(replace), self.values.flatten() if bias else None
        return self._part(*selection.sample(self.pattern, dimension(dim), *options))


def summed(entries: Distinct, values: Tensor, shape: Shape) -> Matrix:
    """With the sum of the values that share a place."""
    wide = values.to(accumulator(values.dtype)) if values.is_floating_point() else values
    out = wide.new_zeros(entries.indices.shape[1], *values.shape[1:])
    out = out.index_add(0, entries.slots, wide).to(values.dtype)
    return Matrix(Coordinates(entries.indices.clone(), shape), out)


def _shape(shape: Sequence[Any]) -> Shape:
    if len(shape) != 2:
        raise RuntimeError(f"shape must be a number of rows and one of columns, got {shape}")
    return checks.size(shape[0], "shape[0]"), checks.size(shape[1], "shape[1]")


def _ids(value: Any, name: str, dims: int, device: torch.device | None = None) -> Tensor:
    ids = dense(value, name, device)
    if ids.dtype not in INDEX_DTYPES or ids.dim() != dims:
        raise RuntimeError(
            f"{name} must be a {dims}-D tensor of int32 or int64, got {ids.dtype} {list(ids.shape)}"
        )
    return ids


def _checked(pattern: Pattern, values: Tensor) -> Matrix:
    """At once, since DGL's Python indexes by the ids, which could end in a device fault."""
    matrix = Matrix(pattern, values)
    pattern.graph()
    return matrix


def from_coo(indices: Tensor, values: Tensor, shape: Sequence[Any]) -> Matrix:
    if len(pair := _ids(indices, "indices", 2)) != 2:
        raise RuntimeError(f"indices must have two rows, got the shape {list(pair.shape)}")
    return _checked(Coordinates(pair, _shape(shape)), values)


def _from_lists(dim: int, indptr: Tensor, indices: Tensor, values: Tensor, shape: Any) -> Matrix:
    offsets, shape = _ids(indptr, "indptr", 1), _shape(shape)
    if len(offsets) != shape[dim] + 1:
        raise RuntimeError(
            f"indptr must have {shape[dim] + 1} entries for the shape {shape}, got {len(offsets)}"
        )
    others = _ids(indices, "indices", 1, offsets.device)
    return _checked(Compressed(dim, offsets, others, shape), values)


from_csr, from_csc = partial(_from_lists, 0), partial(_from_lists, 1)


def from_diag(values: Tensor, shape: Sequence[Any]) -> Matrix:
    return Matrix(Diagonal(_shape(shape), dense(values, "val").device), values)


def val_like(matrix: Matrix, values: Tensor) -> Matrix:
    return Matrix(matrix.pattern, values)


def compact(matrix: Matrix, dim: int, leading: Any) -> tuple[Matrix, Tensor]:
    pattern, old_ids = selection.compact(matrix.pattern, dimension(dim), leading)
    return Matrix(pattern, matrix.values), old_ids
