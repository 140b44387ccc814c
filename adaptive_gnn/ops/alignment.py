"""Pads a matrix product, whose TF32 kernels are slow unless its rows take 16-byte loads.

That costs more calls than an eager step can spare, so it is for replayed ones.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from adaptive_gnn.device import devices
from adaptive_gnn.planning import policy

_FLOATS_PER_LOAD = 4


def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    precision = getattr(matmul, "fp32_precision", None)  # once it is set, allow_tf32 raises
    return bool(matmul.allow_tf32 if precision is None else precision == "tf32")


def aligned(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Operands that give the same ``linear``."""
    if not (
        type(x) is Tensor
        and x.layout is weight.layout is torch.strided
        and x.device.type == devices.KERNEL_DEVICE
        and x.dtype is weight.dtype is torch.float32
        and x.dim() == weight.dim() == 2
        and x.shape[1] == weight.shape[1]
        and min(x.shape[0], *weight.shape) >= policy.PADDED_SIDE
    ):
        return x, weight
    missing = -x.shape[1] % _FLOATS_PER_LOAD
    if not (missing and _uses_tf32()):
        return x, weight
    return pad(x, (0, missing)), pad(weight, (0, missing))
