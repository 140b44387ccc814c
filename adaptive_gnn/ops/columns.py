"""Sums over all rows of a tall matrix, which is what the gradient of a bias is."""

from __future__ import annotations

import torch
from torch import Tensor


def column_sums(matrix: Tensor) -> Tensor:
    """``[rows, width] -> [width]``"""
    return matrix.sum(0)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.nn.functional.linear(x, weight, bias)
