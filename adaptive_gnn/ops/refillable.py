"""Reductions inside the user's own CUDA graph, whose index may be refilled between replays.

They are PyTorch's operations, which read the index afresh and never wait. A bad id trips
PyTorch's assertion on the device.
"""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import mode
from adaptive_gnn.device.mode import Mode
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ops.raw import RawGraph


def takes(where: str, index: Tensor) -> bool:
    """Not where every bit has to repeat, which takes our sorted kernels."""
    if mode.of(index) is not Mode.CAPTURED or torch.are_deterministic_algorithms_enabled():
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
    graph = RawGraph(index, index, num_rows, num_rows)
    if reduce in ("sum", "mean") or not values.numel():
        wide = values.to(accumulator(values.dtype))
        return graph.reduced(wide, "v", "mean" if reduce == "mean" else "sum").to(values.dtype)
    plain, spread = values.detach(), index.view(column).expand_as(values)
    best = graph.reduced(plain, "v", reduce)
    wins = (plain == best.index_select(0, index)) | plain.isnan()
    items = torch.arange(count, device=index.device).view(column).masked_fill(~wins, count)
    first = index.new_full(shape, count).scatter_reduce_(0, spread, items, "amin")
    return torch.cat([values, values.new_zeros((1, *shape[1:]))]).gather(0, first)
