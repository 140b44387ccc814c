"""The ordered list of tasks for the row kernel, cut as aggregate_rows.cu cuts them."""

from __future__ import annotations

import torch
from torch import Tensor

_WHOLE = -1


def list_tasks(offsets: Tensor, chunk: int, window: int, visits: Tensor | None) -> Tensor:
    """``[tasks, 4]``: the row, begin, end and part of each. Waits for the device once.

    Rows come in the order of ``visits``, if given, before each window is sorted.
    """
    begin, end = offsets[:-1], offsets[1:]
    if visits is not None:
        begin, end = begin[visits], end[visits]
    row = torch.arange(len(begin), dtype=offsets.dtype, device=offsets.device)
    part = torch.full_like(row, _WHOLE)
    if chunk:
        first_piece = (begin + (chunk - 1)) // chunk + 1
        parts = ((end - 1) // chunk - first_piece + 2).clamp_(min=1)
        row = torch.repeat_interleave(parts)
        first_task = parts.cumsum(0, dtype=offsets.dtype) - parts
        part = torch.arange(len(row), dtype=row.dtype, device=row.device) - first_task[row]
        next_cut = (first_piece[row] + part) * chunk
        begin = torch.where(part == 0, begin[row], next_cut - chunk)
        end = torch.minimum(end[row], next_cut)
        part.masked_fill_(parts[row] == 1, _WHOLE)
    if visits is not None:
        row = visits[row]
    windows = torch.arange(len(row), device=row.device) // window
    order = (windows * 2**32 - (end - begin).clamp_(max=2**31 - 1)).argsort(stable=True)
    return torch.stack([row, begin, end, part], dim=1)[order]
