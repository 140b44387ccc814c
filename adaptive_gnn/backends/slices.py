"""Per-edge operands that are some columns of a wider tensor, which kernels read in place."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from torch import Tensor

from adaptive_gnn.device.launcher import readable
from adaptive_gnn.ir.operator import Operator

_SECTOR_BYTES = 32
"""Shorter rows are copied, since reading them fetches their neighbours too."""
_MAX_PITCH = 2**28
"""The kernels count a row's bytes in 32 bits."""


class InPlace(NamedTuple):
    inputs: list[Tensor]
    pitches: list[int]
    """For each, the items from one row to the next."""


@lru_cache(maxsize=4096)
def sliceable(op: Operator) -> tuple[int, ...]:
    """The operands that are worth reading in place."""
    return tuple(
        slot
        for slot, (side, shape, dtype) in enumerate(op.operands)
        if side == "e" and prod(shape) * dtype.itemsize >= _SECTOR_BYTES
    )


def _is_slice(tensor: Tensor, width: int, vector: int) -> bool:
    """Whether its rows lie apart, each contiguous and aligned for loads of ``vector`` items."""
    if tensor.is_contiguous() or tensor.is_neg() or tensor._is_zerotensor():
        return False
    (pitch, *strides), items = tensor.stride(), 1
    for size, stride in zip(tensor.shape[:0:-1], reversed(strides), strict=True):
        if size != 1 and stride != items:
            return False
        items *= size
    address, alignment = tensor.data_ptr(), min(vector * tensor.itemsize, 16)
    is_aligned = address % alignment == 0 and pitch * tensor.itemsize % alignment == 0
    return items == width and pitch <= _MAX_PITCH and address != 0 and is_aligned


def in_place(
    op: Operator, tensors: Sequence[Tensor], vector: int, alignment: int
) -> InPlace | None:
    """None if no tensor is a slice. The others are made readable at this ``alignment``."""
    widths = [prod(operand.shape) for operand in op.operands]
    slices = [slot for slot in sliceable(op) if _is_slice(tensors[slot], widths[slot], vector)]
    if not slices:
        return None
    for slot in slices:
        widths[slot] = tensors[slot].stride(0)
    return InPlace(
        [t if i in slices else readable(t, alignment) for i, t in enumerate(tensors)], widths
    )
