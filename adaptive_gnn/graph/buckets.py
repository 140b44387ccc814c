"""A new graph's edges by destination and by source, with no sort and no wait for the device.

Within a row, edges stand in whichever order their threads arrived.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.survey import ids_kernel
from cupy_kernels.schedule import BLOCK_THREADS

if TYPE_CHECKING:
    from adaptive_gnn.graph.graph import Graph

_FACTORS = {0: 0, -1: 1, -0.5: 2}
"""For each power of the degree, its ``Factor`` in place_edges.cu."""
_EXTRA_OFFSETS = 3


class Buckets(NamedTuple):
    addresses: dict[str, tuple[int, int, int, int, int]]
    """For the rows of each side: the offsets, rows, columns, edge ids and tasks."""
    arrays: tuple[Tensor | None, ...]
    factors: Tensor | None
    """A power of each destination's degree; 0 where that is 0."""


def fill_buckets(
    graph: Graph, power: float, real: torch.dtype, drops_loops: bool, lists_edges: bool
) -> Buckets:
    """For a graph with edges and 32-bit ids. One that ``drops_loops`` counts one for every node."""
    dst, src = graph.dst.values, graph.ids("u").values
    num_dst, num_src, count = graph.num_dst, graph.num_src, graph.num_edges
    device, index, int32 = graph.device, graph.device_index, torch.int32
    with nullcontext() if graph.is_refillable else building(dst):
        sums = torch.zeros(1 + num_dst + num_src, dtype=int32, device=device)
        size = num_dst + num_src + 2 * _EXTRA_OFFSETS + 4 * count
        lists = torch.empty(size, dtype=int32, device=device)
        factors = torch.empty(num_dst, dtype=real, device=device) if power else None
        ranks = torch.empty(2 * count, dtype=int32, device=device)
        shared = [dst.data_ptr(), src.data_ptr(), sums.data_ptr(), ranks.data_ptr(), num_dst]
        kernel, blocks = ids_kernel("count_edges", int32, index), -(-count // BLOCK_THREADS)
        launcher.launch(kernel, blocks, [*shared, count, drops_loops], takes_padding=True)
        sums.cumsum_(0)

    words, addresses = [*shared, num_src, count, drops_loops, lists_edges], {}
    offsets = lists.data_ptr()
    for side, rows, given in (("v", num_dst, shared[0]), ("u", num_src, shared[1])):
        cols = offsets + 4 * (rows + _EXTRA_OFFSETS)
        labels = cols + 4 * count
        words += (offsets, cols, labels)
        addresses[side] = (
            (offsets, given, cols, labels, 0) if lists_edges else (offsets, labels, cols, 0, 0)
        )
        offsets = labels + 4 * count
    words += (0 if factors is None else factors.data_ptr(), _FACTORS[power], real.itemsize)
    blocks = -(-max(count, num_dst + _EXTRA_OFFSETS, num_src + _EXTRA_OFFSETS) // BLOCK_THREADS)
    launcher.launch(ids_kernel("place_edges", int32, index), blocks, words, takes_padding=True)
    for array in () if graph.is_refillable else (lists, factors):
        if array is not None:
            publish(array)
    return Buckets(addresses, (lists, dst, src, factors), factors)
