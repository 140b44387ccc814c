"""Chooses how the attention kernels spread their work over threads."""

from __future__ import annotations

from functools import lru_cache

from adaptive_gnn.ops.attention.description import Attention
from cupy_kernels.attention import Layout
from cupy_kernels.schedule import power_of_two

MAX_DEPTH = 1024
"""A warp holds a head in registers."""


@lru_cache(maxsize=1024)
def cover(heads: int, depth: int, itemsize: int) -> Layout:
    """One load of up to 16 bytes per thread, or as few as a warp needs."""
    vector = 16 // itemsize
    while depth % vector:
        vector //= 2
    lanes = power_of_two(depth // vector, 32)
    packs = -(-depth // (vector * lanes))
    return Layout(heads, depth, vector, packs, lanes, power_of_two(heads, 32 // lanes))


def choose(op: Attention, kind: str, num_rows: int, num_edges: int, reused: bool) -> Layout:
    """For one pass. Whether the graph is reused decides only the order of the tasks."""
    wide = [operand.dtype.itemsize for operand in op.operands if operand.shape[1] > 1]
    layout = cover(op.heads, op.depth, min(wide, default=op.dtype.itemsize))
    degree = num_edges / num_rows
    across = layout.lanes * layout.abreast
    return layout._replace(
        split=power_of_two(degree / 32, 32 // across),
        unroll=4 if layout.packs * layout.vector <= 8 else 2,
        chunk=max(power_of_two(num_edges / 2**14.75, 1024), 64),
        window=(2**16 if degree > 48 else 2**30) * reused,
    )
