"""Neighbours within a radius, and the nearest ones."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.geometry import clouds
from adaptive_gnn.geometry.clouds import BadClouds, Clouds
from adaptive_gnn.geometry.work import LOOPS, Request, served


def _pair(
    x: Tensor, y: Tensor, of_x: Tensor | None, of_y: Tensor | None, are_offsets: bool
) -> tuple[Clouds, Clouds]:
    real = clouds.real_type(x, y)
    first = clouds.checked(x, of_x, are_offsets, "x", real)
    if x is y and of_x is of_y:
        return first, first
    second = clouds.checked(y, of_y, are_offsets, "y", real)
    if x.device != y.device:
        raise ValueError(f"x is on {x.device}, but y is on {y.device}")
    dims = first.points.shape[1], second.points.shape[1]
    if dims[0] != dims[1] and len(x) and len(y):
        raise ValueError(f"x and y must have equally many coordinates, got {dims[0]} and {dims[1]}")
    return first, second._replace(points=first.points) if x is y else second


def _on_sphere(given: Clouds) -> Clouds:
    """There distances rank as angles do. A further axis puts zeros at right angles to the rest."""
    points = given.points
    peaks = points.abs().amax(1, keepdim=True)  # dividing by them keeps the squares in range
    points = torch.cat([points / peaks.where(peaks != 0, 1), peaks == 0], 1)
    return given._replace(points=points.div_(torch.linalg.vector_norm(points, dim=1, keepdim=True)))


def _find(x: Clouds, y: Clouds, request: Request, cosine: bool = False) -> Tensor:
    points = x.points
    if not (request.limit and points.shape[0] and y.points.shape[0]):
        return points.new_empty((2, 0), dtype=torch.int64)
    if cosine:
        x, y = (_on_sphere(x),) * 2 if x is y else (_on_sphere(x), _on_sphere(y))
    if request.limit > points.shape[0]:
        request = request._replace(limit=points.shape[0])
    return served(request.name, points, lambda backend: backend.neighbours(x, y, request))


def neighbours(
    x: Tensor,
    y: Tensor,
    clouds_x: Tensor | None,
    clouds_y: Tensor | None,
    limit: int,
    r: float | None,
    cosine: bool = False,
    loops: str = "kept",
    query_row: int = 0,
    are_offsets: bool = False,
) -> Tensor:
    """Up to ``limit`` points of ``x`` for each of ``y``: closer than ``r``, or the nearest."""
    if r is not None and not r >= 0:
        raise ValueError(f"r must be a number that is not negative, got {r}")
    limit = checks.size(limit, "k" if r is None else "max_num_neighbors")
    request = Request(limit, None if r is None else r * r, LOOPS.index(loops), query_row)
    return _find(*_pair(x, y, clouds_x, clouds_y, are_offsets), request, cosine)


def pairs_within(x: Tensor, r: float, has_loops: bool) -> Tensor:
    """All pairs whose distance, rounded to the points' type, is at most ``r``; sorted."""
    points, _ = _pair(x, x, None, None, False)
    real = np.float64 if points.points.dtype is torch.float64 else np.float32
    with np.errstate(over="ignore"):
        beyond = real(r) * real(r)
        while beyond < math.inf and np.sqrt(beyond) <= real(r):
            beyond = np.nextafter(beyond, real(math.inf))
    loops = LOOPS.index("kept" if has_loops else "skipped")
    return _find(points, points, Request(len(x), float(beyond), loops, 0))


def nearest(
    x: Tensor,
    y: Tensor,
    clouds_x: Tensor | None,
    clouds_y: Tensor | None,
    are_offsets: bool = False,
) -> Tensor:
    queries, points = _pair(x, y, clouds_x, clouds_y, are_offsets)
    edges = _find(points, queries, Request(1, None, 0, 0))
    if edges.shape[1] != len(x):
        raise BadClouds(f"{len(x) - edges.shape[1]} points of x are in clouds that y does not have")
    return edges[1].clone()
