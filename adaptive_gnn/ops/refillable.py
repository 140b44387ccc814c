"""Reductions inside the user's own CUDA graph, whose index may be refilled between replays.

They are PyTorch's operations, which read the index afresh and never wait. A bad id trips
PyTorch's assertion on the device.
"""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn import devices, reporting
from adaptive_gnn.ops.operator import accumulator


def takes(where: str, index: Tensor) -> bool:
    """Not where every bit has to repeat, which takes our sorted kernels."""
    if not devices.is_captured_by_user(index) or torch.are_deterministic_algorithms_enabled():
        return False
    reporting.fallback_calls[where, "CUDA graph capture"] += 1
    return True


def rows_of(ends: Tensor, count: int) -> Tensor:
    """The segment of each of ``count`` items; ``len(ends)`` for those after the last."""
    items = torch.arange(count, dtype=ends.dtype, device=ends.device)
    return torch.searchsorted(ends.contiguous(), items, right=True)


def reduce_rows(values: Tensor, index: Tensor, reduce: str, num_rows: int) -> Tensor:
    """As :func:`adaptive_gnn.scatter_reduce`."""
    count, shape = len(values), (num_rows, *values.shape[1:])
    index, column = index.long(), (-1, *[1] * (values.dim() - 1))
    if reduce in ("sum", "mean") or not values.numel():
        wide = values.to(accumulator(values.dtype))
        out = wide.new_zeros(shape).index_add(0, index, wide)
        if reduce == "mean":
            sizes = index.new_zeros(num_rows).index_add_(0, index, torch.ones_like(index))
            out = out / sizes.clamp_(min=1).view(column)
        return out.to(values.dtype)
    plain, spread = values.detach(), index.view(column).expand_as(values)
    best = plain.new_zeros(shape).scatter_reduce_(
        0, spread, plain, f"a{reduce}", include_self=False
    )
    wins = (plain == best.index_select(0, index)) | plain.isnan()
    items = torch.arange(count, device=index.device).view(column).masked_fill(~wins, count)
    first = index.new_full(shape, count).scatter_reduce_(0, spread, items, "amin")
    return torch.cat([values, values.new_zeros((1, *shape[1:]))]).gather(0, first)
