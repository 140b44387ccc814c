"""Serves a call that a real extension could serve too, and so must keep the result of.

On a GPU the extensions compare all pairs, and settle ties as we do. On the CPU their k-d tree
decides the order within a radius, and among equally near points.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.device import devices, mode
from adaptive_gnn.geometry import farthest, search, work
from adaptive_gnn.geometry.clouds import BadClouds
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.planning import policy

_AXES_SUMMED_IN_ORDER = 3
"""By PyTorch, on which the extensions' ``fps`` runs on the CPU."""
_ONE_PICK = 1e-12
"""As a ratio."""
_often_tied: set[tuple[int, int]] = set()


def check_worth(*points: Tensor) -> None:
    if not any(map(policy.repays_search, points)):
        raise Bypassed("few points")
    if points[0].is_cpu and get_worker_info():
        raise Bypassed("a loader's worker, which would load the kernels in every epoch")


@contextmanager
def serving(x: Any, on_cpu: bool = True) -> Iterator[None]:
    """Around our search, which declines what only the extension may have a result for."""
    if type(x) not in PLAIN_TYPES:
        raise Declined(f"the points are a {type(x).__name__}")
    if x.is_cpu and not on_cpu:
        raise Bypassed("on the CPU, the extension has its own order and ties")
    check_worth(x)
    if x.dtype is not torch.float32 and x.dtype is not torch.float64:
        raise Declined(f"the extension rounds distances to {x.dtype}")
    if reason := device_obstacle(x.device) or (mode.is_intercepted() and "a dispatch mode"):
        raise Declined(reason)
    devices.begin_building(x.get_device())
    try:
        yield
    except BadClouds:
        raise
    except ValueError as error:
        raise Declined("points or arguments that only the extension takes") from error


def knn_on_cpu(
    x: Tensor,
    y: Tensor,
    of_x: Tensor | None,
    of_y: Tensor | None,
    k: int,
    are_offsets: bool,
    theirs: Callable[[Tensor, Tensor | None], Tensor],
) -> Tensor:
    """``theirs(y, of_y)`` answers the queries whose neighbours rounding could rank otherwise."""
    dims = x.shape[1:].numel()
    if not policy.repays_knn_on_cpu(len(x), dims, k):
        raise Bypassed("few points or neighbours")
    if (k, dims) in _often_tied:
        raise Bypassed("many equally near points")
    if k < 1 or x.dtype is not y.dtype or max(x.dim(), y.dim()) > 2:
        raise Declined  # to its own errors
    ranked = search.neighbours(x, y, of_x, of_y, k + 1, None, are_offsets=are_offsets)
    edges, is_tied = work.backend("on_cpu").without_runners_up(x, y, ranked, k)
    tied = is_tied.nonzero().flatten()
    if len(tied):
        if policy.has_many_ties(len(tied), len(y)):
            _often_tied.add((k, dims))
        if of_y is not None:
            of_y = torch.searchsorted(tied, of_y) if are_offsets else of_y[tied]
        places, others = is_tied[edges[0]], theirs(y.detach()[tied], of_y)[1]
        if len(others) != places.sum():
            raise Declined("distances that overflow, or clouds that the extension passes over")
        edges[1].masked_scatter_(places, others)
    return edges


def fps(
    x: Tensor,
    division: Tensor | None,
    are_offsets: bool,
    ratio: Tensor | float,
    random_start: bool,
    theirs: Callable[[float], Tensor],
) -> Tensor:
    """``theirs(ratio)`` draws the starts, so that a seeded program keeps its random numbers."""
    if x.is_cpu and x.shape[1:].numel() > _AXES_SUMMED_IN_ORDER:
        raise Bypassed("on the CPU, the extension has its own order and ties")
    share, shares = (1.0, ratio) if isinstance(ratio, Tensor) else (ratio, None)
    if x.is_cpu and not policy.repays_fps_on_cpu(len(x) * share):
        raise Bypassed("few picks")
    return farthest.by_ratio(
        x, division, share, random_start, are_offsets, shares, lambda: theirs(_ONE_PICK)
    )
