"""Squared distances from one point to a block of points that is stored axis by axis."""

from __future__ import annotations

from adaptive_gnn.geometry.clouds import Array
from adaptive_gnn.sampling.host.jit import helper


@helper
def fill_block(block: Array, size: int, place: int, point: Array) -> None:
    for axis in range(len(point)):
        block[axis * size + place] = point[axis]


@helper
def measure(block: Array, size: int, point: Array, sums: Array) -> None:
    """Summed in the order of the axes. The loops over the points become vector code."""
    axis, dims = 0, len(point)
    sums[:size] = 0
    while axis + 3 <= dims:
        xs, ys, zs = block[axis * size :], block[(axis + 1) * size :], block[(axis + 2) * size :]
        x, y, z = point[axis], point[axis + 1], point[axis + 2]
        for i in range(size):
            a, b, c = xs[i] - x, ys[i] - y, zs[i] - z
            sums[i] = sums[i] + a * a + b * b + c * c
        axis += 3
    while axis < dims:
        xs, x = block[axis * size :], point[axis]
        for i in range(size):
            a = xs[i] - x
            sums[i] += a * a
        axis += 1
