"""An order in which to visit the rows, so that those with the same neighbours follow each other.

Only the kernels' tasks are reordered. No feature moves, and each row is summed as it was.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn.device import devices, launcher
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.profile import far_reuse
from adaptive_gnn.graph.survey import ids_kernel
from cupy_kernels.schedule import BLOCK_THREADS

if TYPE_CHECKING:
    from adaptive_gnn.graph.graph import Graph

FEWEST_EDGES, FEWEST_NODES, LEAST_DEGREE = 2**24, 2**17, 8
"""Below any of these, L2 holds the features or there is too little to gain for the rounds' cost."""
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
    """None unless L2 would see clearly more repeats than in the order of the ids."""
    nodes, rows = graph.num_dst, graph.ids(side)
    if (
        graph.src is None
        or graph.device.type != devices.KERNEL_DEVICE
        or not FEWEST_NODES <= nodes == graph.num_src
        or graph.num_edges < max(FEWEST_EDGES, LEAST_DEGREE * nodes)
    ):
        return None
    offsets, neighbours = rows.offsets(nodes), graph.sorted_neighbours(side)
    with building(offsets):
        before = far_reuse(offsets, neighbours, None)
        if before >= _GOOD_REUSE:
            return None
        visits = _labels(offsets, neighbours).argsort(stable=True).to(offsets.dtype)
        is_better = far_reuse(offsets, neighbours, visits) >= before + _LEAST_GAIN
        return publish(visits) if is_better else None
