"""GAT's scores per node, without the nodes x width products that PyTorch would store."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import devices, launcher, mode
from adaptive_gnn.device.launcher import address_of, addresses_of, readable, summable
from adaptive_gnn.ir.operator import FLOATS, accumulator
from adaptive_gnn.ops.autograd import direct_apply, needs_general_route, wants_gradient
from adaptive_gnn.ops.columns import column_sums
from adaptive_gnn.planning import attention_rule
from cupy_kernels.attention import Layout, projection_source
from cupy_kernels.schedule import BLOCK_THREADS

_SUMMING_BLOCKS = 2**11
"""Per tile, in backward, where each warp leaves a row of sums."""


@lru_cache(maxsize=256)
def _layout(shape: tuple[int, int], itemsize: int, backward: bool) -> Layout:
    layout = attention_rule.cover(*shape, itemsize)
    unroll = max(16 // (layout.packs * max(layout.vector, 4)), 1)
    return layout._replace(unroll=unroll, group=unroll * (4 if backward else 1))


def _launch(
    x: Tensor, vectors: Sequence[Tensor], products: list[int], earlier: int = 0, pulled: int = 0
) -> Sequence[Tensor]:
    """Writes the products to these addresses. With an address for ``x``'s gradient in ``pulled``,
    it reads their gradients there instead, adds ``earlier``, and returns the vectors' gradients.
    """
    shape, device, count, rows = vectors[0].shape, x.get_device(), len(vectors), x.shape[0]
    layout = _layout(shape[1:], x.itemsize, pulled != 0)
    dtypes = (x.dtype, vectors[0].dtype, accumulator(x.dtype))
    kernel = launcher.load(projection_source, device, layout, count, *dtypes, pulled != 0)
    blocks, sums = layout.blocks_per_tile(rows, _SUMMING_BLOCKS if pulled else rows), None
    inputs = [(summable if pulled else readable)(x), *map(readable, vectors)]
    if pulled:
        size = (blocks * BLOCK_THREADS // 32, count * shape.numel())
        sums = x.new_empty(size, dtype=accumulator(x.dtype))
    words = [rows, blocks, *addresses_of(inputs), *products, earlier, pulled, address_of(sums)]
    launcher.launch(kernel, blocks * layout.tiles, words, takes_padding=True)
    return () if sums is None else column_sums(sums).view(count, *shape).unbind()


def _products(x: Tensor, vectors: Sequence[Tensor]) -> list[Tensor]:
    (rows, heads, _), real, device = x.shape, accumulator(x.dtype), x.device
    products = [torch.empty(rows, heads, 1, dtype=real, device=device) for _ in vectors]
    _launch(x, vectors, addresses_of(products))
    return products


def _gradients(
    x: Tensor, vectors: Sequence[Tensor], earlier: Tensor | None, grads: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    if needs_general_route(earlier, *grads):
        first, *others = (grad * vector for grad, vector in zip(grads, vectors, strict=True))
        total = sum(others, first if earlier is None else earlier + first)
        return total, *((grad * x).sum(0, keepdim=True) for grad in grads)
    grads, pulled = [summable(grad) for grad in grads], x.new_empty(x.shape)
    earlier = None if earlier is None else readable(earlier)
    addresses = (addresses_of(grads), address_of(earlier), pulled.data_ptr())
    return pulled, *_launch(x, vectors, *addresses)


class Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, *vectors)
        ctx.set_materialize_grads(False)
        return x, *_products(x, vectors)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (x, *vectors), (earlier, *grads) = ctx.saved_tensors, given
        used = [vector for vector, grad in zip(vectors, grads, strict=True) if grad is not None]
        if not used:
            return given
        pulled, *others = _gradients(x, used, earlier, [grad for grad in grads if grad is not None])
        return pulled, *[None if grad is None else others.pop(0) for grad in grads]


_apply = direct_apply(Project)


def _has_kernel(x: Tensor, vectors: Sequence[Tensor]) -> bool:
    shape, device = x.shape[1:], x.device
    traits = ((1, *shape), vectors[0].dtype, device)
    for vector in vectors:
        if (vector.shape, vector.dtype, vector.device) != traits:
            return False
    return (
        device.type == devices.KERNEL_DEVICE
        and type(x) is Tensor
        and x.numel() > 0
        and attention_rule.has_kernels(*shape)
        and x.dtype in FLOATS
        and traits[1] in (x.dtype, accumulator(x.dtype))
    )


def project(x: Tensor, *vectors: Tensor) -> Sequence[Tensor]:
    """``x``, and ``(x * vector).sum(-1, keepdim=True)`` for each vector, in at least float32.

    ``x`` is ``[rows, heads, depth]``, and a vector ``[1, heads, depth]``. Using the returned
    ``x`` from here on spares autograd a pass to add up its gradients.
    """
    if mode.is_compiling() or not _has_kernel(x, vectors):
        products = [x * vector for vector in vectors]
        return x, *[p.sum(-1, keepdim=True, dtype=accumulator(p.dtype)) for p in products]
    if wants_gradient((x, *vectors)):
        out: Sequence[Tensor] = _apply(x, *vectors)
        return out
    return x, *_products(x, vectors)
