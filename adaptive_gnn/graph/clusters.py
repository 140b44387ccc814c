"""An order in which to visit the rows, so that those with the same neighbours follow each other.

Only the kernels' tasks are reordered. No feature moves, and each row is summed as it was.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.graph.profile import far_reuse
from adaptive_gnn.graph.survey import ids_kernel
from cupy_kernels.schedule import BLOCK_THREADS

if TYPE_CHECKING:
    from adaptive_gnn.graph.graph import Graph

_ROUNDS = 10
_GOOD_REUSE, _LEAST_GAIN = 0.6, 0.1


def _labels(offsets: Tensor, neighbours: Tensor) -> Tensor:
    count, device = len(offsets) - 1, offsets.get_device()
    labels = torch.arange(count, dtype=offsets.dtype, device=offsets.device)
    spare, kernel = torch.empty_like(labels), ids_kernel("spread_labels", offsets.dtype, device)
    blocks = -(-count // BLOCK_THREADS)
    for number in range(_ROUNDS):
        addresses = [array.data_ptr() for array in (offsets, neighbours, labels, spare)]
        launcher.launch(kernel, blocks, [*addresses, count, number])
        labels, spare = spare, labels
    return labels


def order_by_cluster(graph: Graph, side: str) -> Tensor | None:
    """For a square graph. None unless L2 would see clearly more repeats than by id."""
    offsets, neighbours = graph.ids(side).offsets(graph.num_dst), graph.sorted_neighbours(side)
    before = far_reuse(offsets, neighbours, None)
    if before >= _GOOD_REUSE:
        return None
    visits = _labels(offsets, neighbours).argsort(stable=True).to(offsets.dtype)
    return visits if far_reuse(offsets, neighbours, visits) >= before + _LEAST_GAIN else None
