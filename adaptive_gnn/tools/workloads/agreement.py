"""How far a result is from a reference."""

from __future__ import annotations

import torch
from torch import Tensor


def row_error(actual: Tensor, expected: Tensor) -> float:
    """The worst difference in any row, relative to that row's size plus a typical row's.

    One wrong row shows, even beside hubs whose sums are far larger. NaN counts as infinite.
    """
    if actual.shape != expected.shape:
        return float("inf")
    if expected.numel() == 0:
        return 0.0
    size = expected.reshape(len(expected), -1).abs().amax(1)
    difference = (actual - expected).reshape(len(expected), -1).abs_().amax(1)
    typical = size.median().clamp(min=1e-3 * float(size.mean()) + 1e-30)
    return _worst(difference / (size + typical))


def norm_error(actual: Tensor, expected: Tensor) -> float:
    """The norm of the difference over the norm of `expected`. NaN counts as infinite."""
    if actual.shape != expected.shape:
        return float("inf")
    return _worst((actual - expected).double().norm() / (expected.double().norm() + 1e-30))


def _worst(errors: Tensor) -> float:
    return float(torch.nan_to_num(errors, nan=torch.inf, posinf=torch.inf).max())
