"""Finds the queries whose neighbours another order of summing could rank otherwise."""

from __future__ import annotations

from adaptive_gnn.geometry.clouds import Array
from adaptive_gnn.sampling.host.jit import kernel


@kernel
def keep_first(
    points: Array,
    queries: Array,
    ranked: Array,
    limit: int,
    slack: tuple[float, float],
    kept: Array,
    is_tied: Array,
) -> None:
    """Copies each query's first edges. ``slack`` is a factor and a term for a squared distance."""
    used, rank, last, previous = 0, 0, -1, 0.0
    for edge in range(ranked.shape[1]):
        query, other, distance = ranked[0, edge], ranked[1, edge], 0.0
        for axis in range(points.shape[1]):
            step = float(points[other, axis] - queries[query, axis])
            distance += step * step
        rank = rank + 1 if query == last else 0
        if rank and not distance > previous * slack[0] + slack[1]:
            is_tied[query] = True
        if rank < limit:
            kept[0, used], kept[1, used] = query, other
            used += 1
        last, previous = query, distance
