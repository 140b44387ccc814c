"""Sorts and selects the entries of a sparse matrix whose arrays the caller owns."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from adaptive_gnn.capture.eligibility import index_obstacle


def ptr2ind(offsets: Tensor, count: int) -> Tensor:
    """The row of each of ``count`` entries."""
    if offsets.is_cpu and len(offsets) > 1:
        return torch.repeat_interleave(offsets.diff(), output_size=count)
    entries = torch.arange(count, device=offsets.device)  # no offsets can make this fault a GPU
    return torch.searchsorted(offsets[1:].contiguous(), entries, right=True)


def offsets_of(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def spans(offsets: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For these rows alone: their offsets, and each entry's new row and former place."""
    starts = offsets.index_select(0, ids).long()
    bounds = offsets_of(offsets.index_select(0, ids + 1) - starts)
    owners = ptr2ind(bounds, int(bounds[-1]))
    shifts = (starts - bounds[:-1]).index_select(0, owners)
    return bounds, owners, shifts.add_(torch.arange(len(owners), device=ids.device))


def _is_countable(ids: Tensor) -> bool:
    """Whether a counting sort can read the ids, and needs no more counters than there are ids."""
    if not ids.is_cpu or torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    if index_obstacle(ids) or not len(ids):
        return False
    lowest, highest = map(int, ids.aminmax())
    return lowest >= 0 and highest < len(ids)


def _counted(ids: Tensor) -> Tensor:
    from adaptive_gnn.graph.sorting import counting_order  # which loads LLVM

    return counting_order(ids.contiguous())


def order_by(ids: Tensor) -> Tensor:
    """By id, then as given."""
    return _counted(ids) if _is_countable(ids) else ids.argsort(stable=True)


def order_of(row: Tensor, col: Tensor, sizes: tuple[int, int]) -> Tensor:
    """By row, then by column, then as given. The ids are int64."""
    is_countable = _is_countable(col) and _is_countable(row)
    if not is_countable and sizes[0] * sizes[1] < 2**63:
        return col.add(row, alpha=sizes[1]).argsort(stable=True)
    sort = _counted if is_countable else partial(torch.argsort, stable=True)
    order = sort(col)
    return order.index_select(0, sort(row.index_select(0, order)))
