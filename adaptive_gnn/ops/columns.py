"""Sums over all rows of a tall matrix, which is what the gradient of a bias is.

PyTorch's own can take three times as long on a GPU, and a buffer of over 100 MB.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from adaptive_gnn.device import devices, launcher, mode
from adaptive_gnn.device.launcher import summable
from adaptive_gnn.ir.operator import FLOATS, accumulator
from adaptive_gnn.ops.alignment import aligned
from adaptive_gnn.ops.autograd import direct_apply, needs_general_route, no_gradients
from adaptive_gnn.planning import policy
from cupy_kernels.geometry import columns_geometry
from cupy_kernels.source import columns_source


def _repays(like: Tensor, rows: int, width: int) -> bool:
    return (
        policy.repays_column_sums(rows, width)
        and rows * width > 0
        and type(like) is Tensor
        and like.device.type == devices.KERNEL_DEVICE
        and like.dtype in FLOATS
    )


def column_sums(matrix: Tensor) -> Tensor:
    """``[rows, width] -> [width]``"""
    if needs_general_route(matrix) or not (
        _repays(matrix, *matrix.shape) and matrix.is_contiguous()
    ):
        return matrix.sum(0)
    (rows, width), device, matrix = matrix.shape, matrix.get_device(), summable(matrix)
    vector, lanes, tiles, parts = columns_geometry(rows, width, matrix.itemsize)
    out, scratch_bytes = matrix.new_empty(width), parts * width * accumulator(matrix.dtype).itemsize
    words = [matrix.data_ptr(), out.data_ptr(), 0, 0, rows, width // vector, parts]
    kernel = launcher.load(columns_source, device, matrix.dtype, vector, lanes)
    space = launcher.Workspace(2, matrix.device, scratch_bytes, tiles)
    launcher.launch(kernel, tiles * parts, words, space, takes_padding=True)
    return out


class Biased(torch.autograd.Function):
    """For a matrix to which the bias has been added, unseen by autograd."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, bias: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        # Neither a view, which could not be edited, nor an edit, which a selective checkpoint bars.
        return out.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return no_gradients(ctx)
        return grads[0], column_sums(grads[0])


_biased = direct_apply(Biased)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As PyTorch's."""
    if mode.is_compiling():
        return functional.linear(x, weight, bias)
    if mode.replayed_step():
        x, weight = aligned(x, weight)
    if (
        bias is None
        or not (torch.is_grad_enabled() and bias.requires_grad and x.dim() == 2)
        or not (_repays(x, x.shape[0], bias.numel()) and bias.shape == weight.shape[:1])
    ):
        return functional.linear(x, weight, bias)
    out: Tensor = _biased(functional.linear(x, weight, bias.detach()), bias)
    return out
