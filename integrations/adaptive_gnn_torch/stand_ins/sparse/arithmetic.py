"""Sums and products, entry by entry. A missing value is 1, and a result has the values' dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.tensor import (
    SparseTensor,
    as_sparse_tensor,
    build,
    method,
)

_Operation = Callable[[Tensor, Any], Tensor]


def _is_dense(other: Any) -> bool:
    return isinstance(other, Tensor) and other.layout == torch.strided


def _spread(src: SparseTensor, other: Tensor) -> Tensor:
    """For each entry, the element of a column or of a row."""
    rows, cols = src.sparse_sizes()
    if not _is_dense(other):
        raise TypeError(f"in place, the other must be a dense tensor, got {type(other).__name__}")
    if other.shape[:2] == (rows, 1):
        own = other.squeeze(1).index_select(0, src.storage.row())
    elif other.shape[:2] == (1, cols):
        own = other.squeeze(0).index_select(0, src.storage.col())
    else:
        shapes = f"({rows}, 1, ...) or (1, {cols}, ...)"
        raise ValueError(f"Size mismatch: the shape must be {shapes}, got {tuple(other.shape)}")
    return own.reshape(*own.shape, *[1] * (src.dim() - other.dim()))


def _ordered(src: SparseTensor, other: Tensor, layout: str | None) -> Tensor:
    """``other`` may also be one value for all entries."""
    is_per_entry = other.shape[:1] == (src.nnz(),) and other.dim() >= src.dim() - 1
    return src.storage.in_own_order(other, layout, "other") if is_per_entry else other


def _combined(src: SparseTensor, other: Tensor, operation: _Operation) -> Tensor:
    value = src.storage.value()
    if value is None:
        return other + 1 if operation in (Tensor.add, Tensor.add_) else other
    padding = [1] * (other.dim() - value.dim())
    return operation(value.view(*value.shape, *padding) if padding else value, other.to(value))


def _together(src: SparseTensor, other: SparseTensor) -> SparseTensor:
    """The entries of both, unsorted. It has values only if both have."""
    pairs = zip(src.coo(), other.coo(), strict=True)
    row, col, value = (None if a is None or b is None else torch.cat([a, b]) for a, b in pairs)
    sizes = [max(src.size(dim), other.size(dim)) for dim in (0, 1)]
    return build(sizes, row=row, col=col, value=value)


@method("__add__", "__radd__")
def add(src: SparseTensor, other: Any) -> SparseTensor:
    if _is_dense(other):
        return add_nnz(src, _spread(src, other), "coo")
    return _together(src, as_sparse_tensor(other)).coalesce()


@method("__mul__", "__rmul__")
def mul(src: SparseTensor, other: Any) -> SparseTensor:
    if _is_dense(other):
        return mul_nnz(src, _spread(src, other), "coo")
    other = as_sparse_tensor(other)
    for name, matrix in (("src", src), ("other", other)):
        if not (matrix.is_coalesced() and matrix.has_value()):
            raise ValueError(f"`{name}` is not coalesced, or has no values")
    both = _together(src, other)
    own, value = both.storage.sort_(), both.values_or_ones()
    firsts = (utils.steps(own.row(), own.col()) == 0).nonzero()[:, 0]
    row, col = own.row()[firsts], own.col()[firsts]
    return build(own.sparse_sizes(), row=row, col=col, value=value[firsts] * value[firsts + 1])


@method("__iadd__")
def add_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return add_nnz_(src, _spread(src, other), "coo")


@method("__imul__")
def mul_(src: SparseTensor, other: Tensor) -> SparseTensor:
    return mul_nnz_(src, _spread(src, other), "coo")


@method()
def add_nnz(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.set_value(_combined(src, _ordered(src, other, layout), Tensor.add), "coo")


@method()
def add_nnz_(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.set_value_(_combined(src, _ordered(src, other, layout), Tensor.add_), "coo")


@method()
def mul_nnz(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.set_value(_combined(src, _ordered(src, other, layout), Tensor.mul), "coo")


@method()
def mul_nnz_(src: SparseTensor, other: Tensor, layout: str | None = None) -> SparseTensor:
    return src.set_value_(_combined(src, _ordered(src, other, layout), Tensor.mul_), "coo")
