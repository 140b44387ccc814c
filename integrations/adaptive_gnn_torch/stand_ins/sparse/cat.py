"""Matrices below one another, side by side, or along the diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.storage import ARRAYS
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor, as_sparse_tensor, build

_STAY_VALID = {
    (0,): ("row", "rowptr", "col", "value", "rowcount"),
    (1,): ("row", "col", "value", "colptr", "colcount"),
    (0, 1): ARRAYS,
}


def _joined(name: str, parts: list[Tensor], starts: list[int] | None) -> Tensor:
    """Each part is raised by its start, with no call for each part."""
    if name.endswith("ptr"):
        parts = [parts[0], *(part[1:] for part in parts[1:])]
    out = torch.cat(parts)
    if starts is None:
        return out
    shifts, lengths = out.new_tensor([starts[:-1], [part.shape[0] for part in parts]])
    return out.add_(shifts.repeat_interleave(lengths, output_size=len(out)))


def _stacked(tensors: list[SparseTensor], dims: tuple[int, ...]) -> SparseTensor:
    """The result has the arrays that all of them have, values among them."""
    by_entries = [0, *accumulate(tensor.nnz() for tensor in tensors)]
    starts = dict.fromkeys(("rowptr", "colptr", "csr2csc", "csc2csr"), by_entries)
    sizes = [max(tensor.sparse_size(dim) for tensor in tensors) for dim in (0, 1)]
    for dim in dims:
        by_size = [0, *accumulate(tensor.sparse_size(dim) for tensor in tensors)]
        starts[("row", "col")[dim]], sizes[dim] = by_size, by_size[-1]
    if 0 not in dims or not all(tensor.storage.has_rowptr() for tensor in tensors):
        for tensor in tensors:
            tensor.storage.row()
    held = [tensor.storage.arrays() for tensor in tensors]
    arrays = {
        name: _joined(name, [own[name] for own in held], starts.get(name))
        for name in _STAY_VALID[dims]
        if all(name in own for own in held)
    }
    out = build(sizes, **arrays)
    if 0 not in dims:
        out.storage.sort_()
    return out


def cat(tensors: Sequence[SparseTensor], dim: int | Sequence[int]) -> SparseTensor:
    """``dim=(0, 1)`` is the diagonal. Along a later dimension, only the values are joined."""
    if not (tensors := [*map(as_sparse_tensor, tensors)]):
        raise utils.BadArgument("cat needs at least one matrix")
    if isinstance(dim, Sequence):
        if sorted(dim) != [0, 1]:
            raise utils.BadArgument(f"dim must be one dimension, or (0, 1), got {dim}")
        return _stacked(tensors, (0, 1))
    if (dim := utils.axis(dim, tensors[0].dim())) < 2:
        return _stacked(tensors, (dim,))
    values = torch.cat([tensor.values_or_ones() for tensor in tensors], dim - 1)
    return tensors[0].set_value(values, "coo")
