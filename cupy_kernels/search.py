"""The sources and the sizes of the kernels for point clouds."""

from __future__ import annotations

from cupy_kernels.schedule import BLOCK_THREADS, power_of_two
from cupy_kernels.source import TYPES, Source, read

CELL_PARTS, MERGED_RUNS = 32, 4
_QUERIES_PER_WARP = 4
TILE_QUERIES = _QUERIES_PER_WARP * BLOCK_THREADS // 32
_MOST_SLOTS = 4
_HELD_BYTES, _MOST_HELD, _HELD_DIMS = 512, 32, 8
"""For a thread of ``pick_farthest``."""

_HEADERS = {"search_tiles": ("team.cuh", "search.cuh"), "search_cells": ("search.cuh",)}


def search_source(
    name: str,
    dtype: str = "float32",
    dims: int = 1,
    by_radius: bool = False,
    slots: int = 1,
    levels: int = 1,
    held: int = 0,
) -> Source:
    settings = f"""
using Real = {TYPES[dtype]};
constexpr int BLOCK = {BLOCK_THREADS}, LANES = BLOCK, DIMS = {dims}, WAYS = {MERGED_RUNS};
constexpr int SLOTS = {slots}, LEVELS = {levels}, QUERIES = {_QUERIES_PER_WARP}, HELD = {held};
constexpr bool BY_RADIUS = {str(by_radius).lower()};
"""
    files = ("clouds.cuh", *_HEADERS.get(name, ()), f"{name}.cu")
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, *map(read, files)]
    return Source(name, "\n".join(parts))


def slots_for(limit: int) -> int:
    """The candidates that each lane holds."""
    return min(-(-limit // 32), _MOST_SLOTS)


def tile_axes(dims: int) -> int:
    return 4 if dims <= 12 else 16


def point_bytes(dims: int, itemsize: int) -> int:
    return -(-(dims * itemsize + 4) // 16) * 16


def cell_counts(num_points: int) -> list[int]:
    """For each level, from the smallest cells to those that a warp can test at once."""
    counts = [-(-num_points // CELL_PARTS)]
    while counts[-1] > CELL_PARTS:
        counts.append(-(-counts[-1] // CELL_PARTS))
    return counts


def held_points(largest_cloud: int, dims: int, itemsize: int) -> int:
    if dims > _HELD_DIMS:
        return 0
    needed = max(power_of_two(largest_cloud / BLOCK_THREADS, _MOST_HELD), 4)
    return min(needed, _HELD_BYTES // ((dims + 1) * itemsize))
