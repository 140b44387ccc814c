"""Farthest-point sampling."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.geometry import clouds
from adaptive_gnn.geometry.clouds import Array
from adaptive_gnn.geometry.work import served


def _sample(points: Tensor, sizes: Array, counts: Array, starts: Array) -> Tensor:
    firsts = clouds.offsets_of(counts)
    if not firsts[-1]:
        return points.new_empty(0, dtype=torch.int64)
    tasks = np.stack([clouds.offsets_of(sizes)[:-1], sizes, firsts[:-1], counts, starts], 1)
    tasks = tasks[counts > 0]
    return served("fps", points, lambda backend: backend.farthest(points, tasks, int(firsts[-1])))


def by_ratio(
    x: Tensor,
    division: Tensor | None,
    ratio: float,
    random_start: bool,
    are_offsets: bool = False,
    ratios: Tensor | None = None,
    draw: Callable[[], Tensor] | None = None,
) -> Tensor:
    """``ratios``, of one entry or of one for each cloud, takes the place of ``ratio``.

    ``draw()`` gives the id of a random point of each cloud. It is not asked if one is empty.
    """
    given = clouds.checked(x, division, are_offsets, "x", clouds.real_type(x))
    numbers, sizes = clouds.sizes_of(given)
    # Where a product lies next to an integer, PyG's count is that of float32.
    shares = np.array([ratio] if ratios is None else ratios.flatten().tolist(), np.float32)
    if not ((shares > 0) & (shares <= 1)).all():
        raise ValueError(f"ratio must be above 0 and at most 1, got {shares.squeeze()}")
    if len(shares) != 1:
        if len(numbers) and len(shares) <= numbers[-1]:
            raise ValueError(f"ratio has {len(shares)} entries for {numbers[-1] + 1} clouds")
        shares = shares[numbers]
    counts = np.minimum(np.ceil(sizes.astype(np.float32) * shares).astype(np.int64), sizes)
    starts = np.zeros_like(sizes)
    if random_start and draw and len(x) and sizes.all() and numbers[-1] == len(sizes) - 1:
        starts = (clouds.as_array(draw()) - clouds.offsets_of(sizes)[:-1]).clip(0, sizes - 1)
    elif random_start:
        starts = torch.randint(2**62, (len(sizes),), device="cpu").numpy() % np.maximum(sizes, 1)
    return _sample(given.points, sizes, counts, starts)


def by_count(x: Tensor, count: int, starts: Tensor) -> Tensor:
    """``[B, count]`` places within the clouds of ``x``, which is ``[B, N, D]``."""
    num_clouds, size = x.shape[:2]
    points = clouds.checked(x.flatten(0, 1), None, False, "x", clouds.real_type(x)).points
    clouds.check_finite(points, "x")
    firsts = clouds.as_array(starts.long())
    if not 0 <= count <= size or ((firsts < 0) | (firsts >= size)).any():
        raise ValueError(f"cannot pick {count} of {size} points, starting at {firsts}")
    picks = _sample(points, np.full_like(firsts, size), np.full_like(firsts, count), firsts)
    return picks.view(num_clouds, count).remainder_(size)
