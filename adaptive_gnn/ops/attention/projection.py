"""GAT's scores per node, without the nodes x width products that PyTorch would store."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import devices
from adaptive_gnn.ops.attention import rule
from adaptive_gnn.ops.attention.plans import addresses_of
from adaptive_gnn.ops.autograd import direct_apply, wants_gradient
from adaptive_gnn.ops.operator import FLOATS, accumulator, dtype_name
from adaptive_gnn.ops.plan import readable
from cupy_kernels import runtime
from cupy_kernels.attention import Layout, projection_source
from cupy_kernels.schedule import BLOCK_THREADS


@lru_cache(maxsize=256)
def _kernel(
    loader: Any,
    shape: tuple[int, int],
    count: int,
    feature: torch.dtype,
    weight: torch.dtype,
    backward: bool,
    device: int,
) -> tuple[runtime.Launch, Layout]:
    layout = rule.cover(*shape, feature.itemsize)
    unroll = max(16 // (layout.packs * max(layout.vector, 4)), 1)
    layout = layout._replace(unroll=unroll, group=unroll * (4 if backward else 1))
    types = (dtype_name(feature), dtype_name(weight), dtype_name(accumulator(feature)))
    return loader(projection_source(layout, count, *types, backward), device), layout


def _run(x: Tensor, vectors: Sequence[Tensor], grads: Sequence[Tensor] = ()) -> Sequence[Tensor]:
    """The products, or for their ``grads`` the gradients of ``x`` and the vectors."""
    (rows, heads, depth), device, count = x.shape, x.get_device(), len(vectors)
    traits = ((heads, depth), count, x.dtype, vectors[0].dtype, bool(grads), device)
    kernel, layout = _kernel(runtime.load, *traits)
    blocks, real = layout.blocks_per_tile(rows, bool(grads)), accumulator(x.dtype)
    inputs = [readable(tensor, 16) for tensor in (x, *vectors, *grads)]
    if grads:
        sums = x.new_empty((count, blocks * BLOCK_THREADS // 32, 1, heads, depth), dtype=real)
        results = [torch.empty_like(inputs[0]), sums]
    else:
        results = [x.new_empty((rows, heads, 1), dtype=real) for _ in vectors]
    words = [rows, blocks, *addresses_of([*inputs, *results]), *(() if grads else (0, 0))]
    devices.launch(kernel, device, blocks * layout.tiles, devices.current_stream(device), words)
    return (results[0], *sums.sum(1).unbind()) if grads else results


class Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, *vectors)
        return tuple(_run(x, vectors))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        x, *vectors = ctx.saved_tensors
        if not torch.is_grad_enabled() and all(map(torch._C._has_storage, grads)):
            return tuple(_run(x, vectors, grads))
        first, *others = (grad * vector for grad, vector in zip(grads, vectors, strict=True))
        return sum(others, first), *((grad * x).sum(0, keepdim=True) for grad in grads)


_apply = direct_apply(Project)


def project(x: Tensor, *vectors: Tensor) -> Sequence[Tensor]:
    """``(x * vector).sum(-1, keepdim=True)`` for each, in at least float32.

    ``x`` is ``[rows, heads, depth]``, and a vector ``[1, heads, depth]``.
    """
    shape, dtype, device = (1, *x.shape[1:]), vectors[0].dtype, x.device
    fits = (
        device.type == devices.KERNEL_DEVICE
        and type(x) is Tensor
        and x.numel() > 0
        and shape[2] <= rule.MAX_DEPTH
        and x.dtype in FLOATS
        and dtype in (x.dtype, accumulator(x.dtype))
    )
    for vector in vectors:
        fits = fits and (vector.shape, vector.dtype, vector.device) == (shape, dtype, device)
    if not fits:
        products = [x * vector for vector in vectors]
        return [p.sum(-1, keepdim=True, dtype=accumulator(p.dtype)) for p in products]
    if wants_gradient((x, *vectors)):
        out: Sequence[Tensor] = _apply(x, *vectors)
        return out
    return _run(x, vectors)
