"""The tables for weighted draws, a row at a time: the twin of weight_tables.cu."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import helper, kernel


@kernel
def find_peaks(offsets: Array, weights: Array, peaks: Array, first: int, last: int) -> None:
    for row in range(first, last):
        peak = 0.0
        for edge in range(offsets[row], offsets[row + 1]):
            peak = max(peak, weights[edge])
        peaks[row] = peak


@kernel
def issue_tickets(
    offsets: Array, weights: Array, peaks: Array, scale: float, out: Array, first: int, last: int
) -> None:
    for row in range(first, last):
        for edge in range(offsets[row], offsets[row + 1]):
            out[edge + 1] = np.int64(weights[edge] / peaks[row] * scale) if weights[edge] > 0 else 0


@helper
def _tickets(sums: Array, begin: int, end: int) -> Any:
    return np.int64(sums[end] - sums[begin])


@helper
def _next_heavy(sums: Array, edge: int, end: int, capacity: int) -> int:
    while edge < end and _tickets(sums, edge, edge + 1) <= capacity:
        edge += 1
    return edge


@helper
def _set(buckets: Array, neighbours: Array, begin: int, edge: int, alias: int, kept: float) -> None:
    buckets[edge, 0], buckets[edge, 1] = np.int64(min(kept * 2.0**31, 2.0**31 - 1)), alias - begin
    buckets[edge, 2], buckets[edge, 3] = neighbours[edge], neighbours[alias]


@kernel
def fill_buckets(
    offsets: Array, neighbours: Array, sums: Array, buckets: Array, first: int, last: int
) -> None:
    """Sweeps the light edges with the heavy ones, which gives what the GPU finds by searching."""
    for row in range(first, last):
        begin, end = int(offsets[row]), int(offsets[row + 1])
        capacity = _tickets(sums, begin, end) // max(end - begin, 1)
        for edge in range(begin, end):
            _set(buckets, neighbours, begin, edge, edge, 1.0)
            if capacity == 0:
                buckets[edge, 0] = 0
                buckets[edge, 1] = buckets[edge, 2] = buckets[edge, 3] = -1
        heavy = _next_heavy(sums, begin, end, capacity)
        if heavy == end:
            continue
        left = _tickets(sums, heavy, heavy + 1)
        for edge in range(begin, end):
            tickets = _tickets(sums, edge, edge + 1)
            if tickets >= capacity:
                continue
            _set(buckets, neighbours, begin, edge, heavy, tickets / capacity)
            left -= capacity - tickets
            while left <= capacity:
                following = _next_heavy(sums, heavy + 1, end, capacity)
                if following == end:
                    break
                _set(buckets, neighbours, begin, heavy, following, left / capacity)
                left += _tickets(sums, following, following + 1) - capacity
                heavy = following
