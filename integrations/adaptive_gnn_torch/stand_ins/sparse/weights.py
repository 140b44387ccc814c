"""Tells the weights of a PyTorch matrix from the ones that PyG fills in where a graph has none."""

from __future__ import annotations

import warnings

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_given = WeakIdKeyDictionary()
"""The matrices whose ones are known to be weights."""
_were_given = False


def are_ones(value: Tensor) -> bool:
    return value.dim() == 1 and not value.requires_grad and bool(value.eq(1).all())


def note(matrix: Tensor) -> None:
    """It has been made from a graph with weights."""
    global _were_given
    if are_ones(matrix.values()):
        _given[matrix] = _were_given = True


def forget() -> None:
    global _were_given
    _given.clear()
    _were_given = False


def are_filled_in(matrix: Tensor, value: Tensor) -> bool:
    """Whether ``value``, the matrix's, stands for no values."""
    if matrix in _given or not are_ones(value):
        return False
    if _were_given:
        warnings.warn(
            "this matrix's values are all 1 and count as no values, but it may be a copy of one "
            "that ToSparseTensor made from weights; to keep them, call "
            "SparseTensor.from_torch_sparse_csr_tensor on it first",
            stacklevel=2,
        )
    return True
