"""The source and the grid of ``layer_norm.cu``."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from cupy_kernels.computation import ITEM_BYTES
from cupy_kernels.schedule import BLOCK_THREADS, power_of_two
from cupy_kernels.source import TYPES, Source, read

_ROW_BYTES = 4096
"""Backward keeps four such rows in the registers of a warp."""
_SHARE, _LINE_PACKS, _LOADS_IN_FLIGHT = 16, 8, 4
"""For a thread, the values of a row; for a team, a cache line; for a thread again."""
_SUMMING_BLOCKS, _BATCHES_PER_SUM = 2**12, 8


class Teams(NamedTuple):
    vector: int
    lanes: int
    rows: int
    """That a team holds at once."""


def fits(width: int, itemsize: int) -> bool:
    """Whether the kernels take such rows of results."""
    return 0 < width * max(itemsize, 4) <= _ROW_BYTES and width * itemsize % 16 == 0


@lru_cache(maxsize=256)
def _teams(width: int, itemsize: int, is_backward: bool) -> Teams:
    vector = 16 // itemsize
    packs = width // vector
    lanes = power_of_two(max(width / _SHARE, min(packs, _LINE_PACKS)), 32)
    loads = -(-packs // lanes) * (2 if is_backward else 1)
    return Teams(vector, lanes, max(_LOADS_IN_FLIGHT // loads, 1))


def norm_blocks(rows: int, width: int, itemsize: int, is_backward: bool) -> int:
    """They follow from the shape alone, and so does the order of backward's sums."""
    teams = _teams(width, itemsize, is_backward)
    batches = -(-rows // (BLOCK_THREADS // teams.lanes * teams.rows))
    return min(-(-batches // _BATCHES_PER_SUM), _SUMMING_BLOCKS) if is_backward else batches


def norm_source(dtype: str, out_dtype: str, width: int, is_backward: bool) -> Source:
    """The weight, the bias and the result's gradient have the result's type."""
    vector, lanes, rows = _teams(width, ITEM_BYTES[out_dtype], is_backward)
    settings = f"""
using In = {TYPES[dtype]};
using Out = {TYPES[out_dtype]};
using Real = {"double" if dtype == "float64" else "float"};
constexpr int BLOCK = {BLOCK_THREADS}, WIDTH = {width};
constexpr int VEC = {vector}, LANES = {lanes}, ROWS = {rows};
#define BACKWARD {int(is_backward)}
"""
    parts = [read("intrinsics.cuh"), read("types.cuh"), settings, read("layer_norm.cu")]
    return Source("layer_norm_backward" if is_backward else "layer_norm", "\n".join(parts))
