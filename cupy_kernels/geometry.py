"""Grid sizes and buffer sizes for a launch."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from cupy_kernels.computation import ITEM_BYTES, Computation
from cupy_kernels.schedule import BLOCK_THREADS, Schedule, power_of_two, widest_vector

MAX_BLOCKS = 2**31 - 1
_SUMMING_BLOCKS = 2**10
MAX_DIGEST_BLOCKS = 512
INFINITE_RUN = 8
"""The elements that one thread of ``drop_infinite`` takes."""


class Geometry(NamedTuple):
    blocks: int
    words: tuple[int, ...]
    """The sizes in ``Args`` of message.cuh, in order."""
    scratch_bytes: int
    """Room for the partial results of cut rows."""
    counters: int
    """Zeroed 32-bit counters that the kernel needs, and leaves zeroed."""


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def row_tasks(chunk: int, rows: int, edges: int, listed: int | None) -> tuple[int, int, int]:
    """The tasks, chunk and pieces of tasks.cuh.

    Every row has a task, so if no more are listed, no row is cut and no scratch is needed.
    """
    is_cut = 0 < chunk < edges and listed != rows
    chunk, pieces = (chunk, _ceil(edges, chunk)) if is_cut else (0, 0)
    return pieces + rows if listed is None else listed, chunk, pieces


def operator_geometry(
    computation: Computation,
    schedule: Schedule,
    vector: int,
    index: str,
    num_rows: int,
    num_edges: int,
    heads: int,
    depth: int,
    listed_tasks: int | None = None,
) -> Geometry:
    """The launch of the kernel that ``operator_source`` gives for the same arguments."""
    width = heads * depth
    team, chunk, pieces = schedule.lanes, 0, 0
    tiles = _ceil(width, schedule.lanes * vector * schedule.packs)
    tasks = _ceil(num_edges, schedule.unroll)
    if computation.reduce == "dot":
        team *= schedule.split
        tiles = _ceil(heads, schedule.split)
    elif computation.reduce == "none":
        tiles = _ceil(width, schedule.lanes * vector)
    elif computation.reduce == "heads":
        tiles = _ceil(depth, schedule.lanes * vector)
    elif computation.reduce == "grid":
        tiles = 1
    elif schedule.form == "row":
        team *= schedule.split
        tasks, chunk, pieces = row_tasks(schedule.chunk, num_rows, num_edges, listed_tasks)

    group = schedule.group
    while (per_tile := _ceil(tasks, BLOCK_THREADS // team * group)) * tiles > MAX_BLOCKS:
        group *= 2
    partial = ITEM_BYTES[computation.real] + (computation.ties != "none") * ITEM_BYTES[index]
    words: tuple[int, ...] = (tasks, num_edges, heads, depth, group, per_tile, chunk, pieces)
    if (results := len(computation.reductions)) > 1:
        partial, words = partial * results, (*words, num_rows * width)
    return Geometry(per_tile * tiles, words, 2 * pieces * width * partial, pieces * tiles)


def columns_geometry(rows: int, width: int, itemsize: int) -> tuple[int, int, int, int]:
    """For ``sum_columns``: the vector's length, lanes, tiles and blocks per tile."""
    vector = widest_vector(width, itemsize)
    lanes = 8 if vector * itemsize == 16 else 32  # a cache line or so
    lanes = power_of_two(width // vector, lanes)
    tiles, batch = _ceil(width // vector, lanes), 8 * BLOCK_THREADS // lanes
    return vector, lanes, tiles, min(_ceil(rows, batch), _ceil(_SUMMING_BLOCKS, tiles))


def unprepared_geometry(teams: int, width: int) -> tuple[int, int]:
    """For ``sum_unprepared``: the logarithm of a team's lanes, and the blocks."""
    lane_bits = 5 if width > 16 else (width - 1).bit_length()
    return lane_bits, -(-(teams << lane_bits) // BLOCK_THREADS)


def survey_blocks(count: int) -> int:
    """Blocks per row of ids."""
    return min(_ceil(count, BLOCK_THREADS * 8), 1024)


@lru_cache(maxsize=256)
def digest_blocks(count: int) -> int:
    """Blocks per row of ids."""
    return min(_ceil(count, BLOCK_THREADS * 8), MAX_DIGEST_BLOCKS)


def drop_infinite_blocks(count: int) -> int:
    return _ceil(count, BLOCK_THREADS * INFINITE_RUN)


def sampling_blocks(batches: int, bound: int, lanes: int = 1) -> int:
    """The grid that ``my_item`` of sampling.cuh expects."""
    blocks = batches * _ceil(bound, BLOCK_THREADS // lanes)
    if blocks > MAX_BLOCKS:
        raise ValueError(f"{batches} mini-batches of {bound} items are too many for one launch")
    return blocks
