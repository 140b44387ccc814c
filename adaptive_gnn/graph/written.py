"""What the writer of an ``edge_index`` knows of it, which costs nothing until a layer asks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from adaptive_gnn.graph.ids import Ids
from adaptive_gnn.graph.usage import Usage

Prefix: TypeAlias = Sequence[int]
"""A number of leading edges, and exactly the largest id among them in either row."""


class Written(NamedTuple):
    """Of a contiguous ``edge_index`` with no negative id."""

    copies: Tensor
    """int32, with these edges from the column ``start`` on. Nobody writes to it. One on the
    host is sent when a layer asks."""
    start: int
    prefixes: Sequence[Prefix]
    """The last is the whole."""
    ascending: Sequence[bool] = (False, True)

    def prefix(self, index: Tensor) -> Prefix | None:
        """The one that this view of the storage is, or is a row of."""
        count, total = index.shape[-1], self.prefixes[-1][0]
        if index.dim() == 2:
            fits = index.stride() == (total, 1) and index.shape[0] == 2
            fits = fits and not index.storage_offset()
        else:
            fits = index.stride() == (1,) and index.storage_offset() in (0, total)
        return next((p for p in self.prefixes if p[0] == count), None) if fits and count else None

    def rows(self, prefix: Prefix, usage: Usage, device: torch.device) -> tuple[Tensor, list[Ids]]:
        count, *highest = prefix
        pair = self.copies.narrow(1, self.start, count)
        if pair.device != device:
            pair = pair.to(device, non_blocking=True)
        rows = enumerate(pair.unbind())
        return pair, [
            Ids(values, 0, highest[row], self.ascending[row], usage) for row, values in rows
        ]
