"""Layer norm of a tall matrix. PyTorch's gives each row a block, which short rows leave idle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from adaptive_gnn.device import availability, devices, launcher, mode
from adaptive_gnn.device.launcher import addresses_of, as_words, readable
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES, accumulator
from adaptive_gnn.ops.autograd import direct_apply, needs_general_route, no_gradients
from adaptive_gnn.ops.columns import column_sums
from adaptive_gnn.planning import policy
from cupy_kernels.errors import KernelError
from cupy_kernels.norms import fits, norm_blocks, norm_source

_loaded: set[tuple[Any, ...]] = set()


def _kernel(x: Tensor, dtype: torch.dtype, is_backward: bool) -> launcher.Kernel | None:
    """None where loading it would end the capture of a CUDA graph."""
    key = (x.get_device(), x.dtype, dtype, x.shape[-1], is_backward)
    if key not in _loaded and mode.is_capturing(key[0]):
        return None
    kernel = launcher.load(norm_source, *key)
    _loaded.add(key)
    return kernel


def _readable(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else readable(tensor) for tensor in tensors]


def _pytorchs_gradients(
    grad: Tensor, x: Tensor, terms: Sequence[Tensor | None], eps: float, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Autograd rounds the first to the type of ``x``."""
    x, shape = x.to(grad.dtype), x.shape[-1:]
    with torch.no_grad():  # the derivative of PyTorch's backward accounts for the statistics
        statistics = torch.native_layer_norm(x, shape, None, None, eps)[1:]
    backward = torch.ops.aten.native_layer_norm_backward
    return tuple(backward(grad, x, shape, *statistics, *terms, list(wanted)))


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, call: tuple[Any, ...]
    ) -> Tensor:
        kernel, dtype, ctx.eps = call
        rows, width = x.numel() // x.shape[-1], x.shape[-1]
        inputs, out = _readable(x, weight, bias), x.new_empty(x.shape, dtype=dtype)
        words = [*addresses_of((*inputs, out)), rows, *as_words((ctx.eps,))]
        launcher.launch(
            kernel, norm_blocks(rows, width, dtype.itemsize, False), words, takes_padding=True
        )
        ctx.save_for_backward(x, weight, bias)
        ctx.set_materialize_grads(False)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if (grad := grads[0]) is None:
            return no_gradients(ctx)
        is_general = needs_general_route(grad) or mode.is_intercepted()
        (x, weight, bias), wanted, dtype = ctx.saved_tensors, ctx.needs_input_grad[:3], grad.dtype
        if is_general or (kernel := _kernel(x, dtype, True)) is None:
            return *_pytorchs_gradients(grad, x, (weight, bias), ctx.eps, wanted), None
        rows, width = x.numel() // x.shape[-1], x.shape[-1]
        blocks, real = norm_blocks(rows, width, dtype.itemsize, True), accumulator(dtype)
        inputs = [launcher.summable(x), launcher.summable(grad), *_readable(weight)]
        of_x = x.new_empty(x.shape) if wanted[0] else None
        sums = [x.new_empty((blocks, width), dtype=real) if want else None for want in wanted[1:]]
        words = [*addresses_of((*inputs, of_x, *sums)), rows, blocks, *as_words((ctx.eps,))]
        launcher.launch(kernel, blocks, words, takes_padding=True)
        return of_x, *[None if each is None else column_sums(each).to(dtype) for each in sums], None


_layer_norm = direct_apply(LayerNorm)


def _is_dense(tensor: Any) -> bool:
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.dtype in FLOATS
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and torch._C._has_storage(tensor)
    )


def _result_type(x: Tensor, terms: Sequence[Tensor | None]) -> torch.dtype | None:
    """None unless the kernels serve these tensors."""
    if not (_is_dense(x) and x.device.type == devices.KERNEL_DEVICE and x.dim() > 1):
        return None
    is_cast = devices.is_under_autocast(x)
    dtype, width = accumulator(x.dtype) if is_cast else x.dtype, x.shape[-1]
    for term in terms:
        if term is not None and not (
            _is_dense(term)
            and (term.shape, term.device) == ((width,), x.device)
            and (accumulator(term.dtype) if is_cast else term.dtype) is dtype
        ):
            return None
    is_served = (
        x.numel() > 0
        and x.is_contiguous()
        and fits(width, dtype.itemsize)
        and policy.repays_layer_norm(x.numel() // width)
        and not (mode.is_transformed() or mode.is_intercepted() or torch._C._is_tracing())
        and not availability.obstacle(x.device)
    )
    return dtype if is_served else None


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """As PyTorch's, over the last dimension. Backward reads ``x`` and not the result."""
    is_plain = not torch.compiler.is_compiling() and type(eps) in (float, int)
    if is_plain and (dtype := _result_type(x, (weight, bias))):
        try:
            if kernel := _kernel(x, dtype, False):
                terms = [None if term is None else term.to(dtype) for term in (weight, bias)]
                out: Tensor = _layer_norm(x, *terms, (kernel, dtype, eps))
                return out
        except KernelError as error:
            availability.give_way("layer_norm", error)
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)
