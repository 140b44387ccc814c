"""Gives a gradient of zeros where DGL does, and not None.

Each of DGL's operators is one step of autograd, for all edge types, and takes a missing gradient
as zeros. Optimisers and ``DistributedDataParallel`` tell the two apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from adaptive_gnn.ops.autograd import wants_gradient, zeros_for_none


class Joint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        # The tensors themselves would count as views, which may not be edited in place.
        return tuple(tensor.detach() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        return grads


def joint(results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(Joint.apply(*results) if wants_gradient(results) else results)


def as_operator(out: Tensor) -> Tensor:
    """For a result that DGL would get from one operator."""
    return zeros_for_none(out) if isinstance(out.grad_fn, FunctionCtx) else joint([out])[0]
