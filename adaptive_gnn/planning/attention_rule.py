"""Chooses how the attention kernels spread their work over threads. Fitted on an H200."""

from __future__ import annotations

from functools import lru_cache

import torch

from adaptive_gnn.ir.operator import Operator
from cupy_kernels.attention import Layout
from cupy_kernels.schedule import Schedule, power_of_two, widest_vector

MAX_DEPTH = 1024
"""A warp holds a head in registers."""
MOST_ODD_SHAPES = 32
"""Each shape has kernels of its own, which take long to compile and stay loaded."""

TANGENT_DEGREE, TANGENT_ROWS = 6, 2**16
_LONG_ROWS, _FEW_ROWS, _FEW_EDGES = 100, 2**15, 2**14
_LINE_BYTES, _CACHED_BYTES = 128, 2**25
"""A tile reads at least a cache line of each row, and repays if L2 holds all that it reads."""

_answers: dict[tuple[int, int], bool] = {}
_odd_shapes: set[tuple[int, int]] = set()


def has_kernels(heads: int, depth: int) -> bool:
    """Whether this shape is fused. The answer never changes, as backward must follow forward.

    The others run on the general operators, whose kernels serve every shape.
    """
    answer = _answers.get((heads, depth))
    if answer is None:
        answer = heads > 0 and 0 < depth <= MAX_DEPTH
        is_usual = heads <= 16 and depth.bit_count() <= 2
        if answer and not (is_usual or torch.are_deterministic_algorithms_enabled()):
            answer = len(_odd_shapes) < MOST_ODD_SHAPES
            if answer:
                _odd_shapes.add((heads, depth))
        answer = _answers.setdefault((heads, depth), answer)
    return answer


@lru_cache(maxsize=1024)
def cover(heads: int, depth: int, itemsize: int) -> Layout:
    """One load of up to 16 bytes per thread, or as few as a warp needs."""
    vector = widest_vector(depth, itemsize)
    lanes = power_of_two(depth // vector, 32)
    packs = -(-depth // (vector * lanes))
    return Layout(heads, depth, vector, packs, lanes, power_of_two(heads, 32 // lanes))


def _cover_graph(op: Operator, num_nodes: int, num_edges: int) -> Layout:
    """All passes must sum a score in one order, so this may not depend on their direction."""
    wide = [operand.dtype.itemsize for operand in op.operands if operand.shape[1] > 1]
    itemsize = min(wide, default=op.dtype.itemsize)
    layout, head_bytes = cover(*op.shape, itemsize), op.shape[1] * itemsize
    per_line = power_of_two(_LINE_BYTES / head_bytes, layout.abreast)
    fits_by_tiles = per_line * head_bytes <= _CACHED_BYTES / num_nodes < op.shape[0] * head_bytes
    if num_edges >= _LONG_ROWS * num_nodes and fits_by_tiles:
        return layout._replace(abreast=per_line)
    if (layout.vector, layout.packs) == (4, 1) and layout.lanes >= 8:
        lanes = layout.lanes // 2  # halves the exponentials and shuffles per feature
        return layout._replace(lanes=lanes, packs=2, abreast=power_of_two(op.shape[0], 32 // lanes))
    return layout


def prefers_tangents(num_rows: int, num_edges: int) -> bool:
    """To write and read a row of tangents, or to gather the row's edges once more.

    With few rows, the latency of a walk sets its time.
    """
    return num_edges >= TANGENT_DEGREE * num_rows or num_rows < TANGENT_ROWS


def alternatives(layout: Layout) -> list[Schedule]:
    """A step from the rule's choice along each field that is free to change."""
    own, widest = layout.schedule, 32 // (layout.lanes * layout.abreast)
    halved = own._replace(chunk=max(own.chunk // 2, 16))
    steps = [
        own._replace(split=min(2 * own.split, widest)),
        own._replace(split=max(own.split // 2, 1)),
        own._replace(unroll=2 if own.unroll == 4 else 4),
        own._replace(group=3 - own.group),
        halved,
        own._replace(chunk=2 * own.chunk),
        own._replace(window=2**12 if own.window > 2**12 else 2**30),
    ]
    return [*dict.fromkeys(steps)]


def choose(op: Operator, num_rows: int, num_cols: int, num_edges: int, reused: bool) -> Layout:
    """For one pass. Whether the graph is reused decides only the order of the tasks."""
    layout = _cover_graph(op, max(num_rows, num_cols), num_edges)
    degree, across = num_edges / num_rows, layout.lanes * layout.abreast
    split = power_of_two(degree / 8, (16 if degree >= _LONG_ROWS else 8) // across)
    if num_rows <= _FEW_ROWS:  # threads are to spare, and the longest row sets the time
        split = 32 // across
    chunk = max(power_of_two(num_edges / 2**14.75, 1024), 16 if num_edges <= _FEW_EDGES else 64)
    if across >= 16 and num_edges >= 2**20:  # the pieces of wide rows cost more to combine
        chunk = min(2 * chunk, 1024)
    # Sorting all rows by length balances best, but scatters the reads of the rows themselves.
    window = 2**12 if degree < 6 or num_rows > 2**19 else 2**16 if degree > 48 else 2**30
    return layout._replace(
        split=split,
        unroll=4 if layout.packs == 1 else 2,
        group=2 if degree < 16 and num_rows * across >= 2**21 else 1,
        chunk=chunk,
        window=window * reused,
    )
