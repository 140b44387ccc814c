"""Gathers and scatters. The padding of an index reads any valid row, and writes to no real one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.replaying.padding.rows import Rows
from adaptive_gnn.replaying.padding.table import Operation, need, rule


def _aligned(rows: Rows, index: Tensor, other: Any, but: int | None = None) -> None:
    """``gather`` and ``scatter`` allow an index that is shorter than their other operands."""
    if isinstance(other, Tensor) and other.dim():
        for dim in {*rows.dims(index), *rows.dims(other)} - {but}:
            need(index.shape[dim] == other.shape[dim])


@rule("index_select", "gather")
def _gather(rows: Rows, op: Operation) -> Any:
    table, dim = op["self"], op["dim"]
    need(table.dim() and not op["sparse_grad"])
    if op.name == "gather":
        _aligned(rows, op["index"], table, dim % table.dim())
    return op.run(index=rows.confined(op["index"], table.shape[dim]))


@rule("embedding")
def _embedding(rows: Rows, op: Operation) -> Any:
    need(not op["sparse"])
    return op.run(indices=rows.confined(op["indices"], op["weight"].shape[0]))


@rule("embedding_dense_backward", sized=("num_weights",))
def _embedding_backward(rows: Rows, op: Operation) -> Any:
    need(not op["scale_grad_by_freq"])
    ids = rows.confined(op["indices"], op["num_weights"])
    return op.run(grad_output=rows.filled(op["grad_output"]), indices=ids)


def _scattered(
    rows: Rows, op: Operation, dim: int, ids: Tensor, run: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Where the result has no padding to take that of the ids, it gets one row more for a while."""
    whole, size = op["self"], op["self"].shape[dim]
    if rows.is_padded(size) or not rows.dims(ids):
        return run(whole, ids)
    need(op["out"] is None)
    longer = torch.cat([whole, whole.narrow(dim, 0, 1)], dim)
    result = run(longer, rows.diverted(ids, size)).narrow(dim, 0, size)
    return whole.copy_(result) if op.name.endswith("_") else result.contiguous()


@rule("scatter", "scatter_add", "scatter_reduce")
@rule("index_add", "index_reduce", "index_copy", "index_fill")
def _scatter(rows: Rows, op: Operation) -> Any:
    whole, index = op["self"], op["index"]
    need(whole.dim() and whole.numel())
    dim = op["dim"] % whole.dim()
    if op.name.startswith("scatter"):
        _aligned(rows, index, whole, dim)
        _aligned(rows, index, op["src"])
    ids = rows.confined(index, whole.shape[dim], op.name.startswith("index_fill"))
    return _scattered(rows, op, dim, ids, lambda whole, ids: op.run(self=whole, index=ids))


def _fill(op: Operation, dim: int, mask: Tensor) -> Tensor:
    """``x[mask] = number``"""
    whole, value = op["self"], op["values"]
    need(value.dim() == 0 and not op["accumulate"])
    need(mask.shape == whole.shape[dim : dim + mask.dim()])
    mask = mask.view(*mask.shape, *[1] * (whole.dim() - dim - mask.dim()))
    result = whole.masked_fill(mask, value) if value.is_cpu else torch.where(mask, value, whole)
    return whole.copy_(result) if op.name.endswith("_") else result


@rule("index", "index_put", "_index_put_impl")
def _subscript(rows: Rows, op: Operation) -> Any:
    """With one tensor among the subscripts."""
    whole, indices = op["self"], op["indices"]
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    need(len(dims) == 1 and whole.numel())
    dim, index = dims[0], indices[dims[0]]
    need(index.device == whole.device)
    if index.dtype is torch.bool and op.name != "index":
        return _fill(op, dim, index)
    need(index.dtype in (torch.int32, torch.int64))

    def run(whole: Tensor, ids: Tensor) -> Any:
        return op.run(self=whole, indices=[*indices[:dim], ids, *indices[dim + 1 :]])

    ids = rows.confined(index, whole.shape[dim], wraps=True)
    return run(whole, ids) if op.name == "index" else _scattered(rows, op, dim, ids, run)
