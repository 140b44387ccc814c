"""Serves a call that a real extension could serve too, and so must keep the result of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.geometry.clouds import BadClouds
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.planning import policy

_OWN_CHOICE = "on the CPU, the extension has its own choice of neighbours under a cap"
_MOST_RADII = 256
_overfull: set[tuple[float, int]] = set()


def in_its_place(x: Any, find: Callable[[], Tensor]) -> Tensor:
    """``find()``, unless that refuses what the extension may have a result for."""
    if type(x) not in PLAIN_TYPES:
        raise Declined(f"the points are a {type(x).__name__}")
    if reason := device_obstacle(x.device):
        raise Declined(reason)
    if not policy.repays_search(x):
        raise Bypassed("few points")
    try:
        return find()
    except BadClouds:
        raise
    except ValueError as error:
        raise Declined("points or arguments that only the extension takes") from error


def within_cap(x: Any, r: float, cap: int, query_row: int, find: Callable[[], Tensor]) -> Tensor:
    """For a radius. Once its cap has been reached on the CPU, we no longer try first."""
    key = float(r), cap
    if getattr(x, "is_cpu", False) and key in _overfull:
        raise Bypassed(_OWN_CHOICE)
    edges = in_its_place(x, find)
    if edges.is_cpu and edges.numel() and edges[query_row].bincount().max() >= cap:
        if len(_overfull) >= _MOST_RADII:
            _overfull.clear()
        _overfull.add(key)
        raise Bypassed(_OWN_CHOICE)
    return edges
