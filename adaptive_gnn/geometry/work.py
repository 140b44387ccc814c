"""What a back end is asked, and which one is. ``on_cpu`` and ``on_gpu`` have the same functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import availability, devices
from cupy_kernels.errors import KernelError

LOOPS = ("kept", "skipped", "dropped")
"""What becomes of a neighbour with the query's own id. A dropped one counts towards the limit."""


class Request(NamedTuple):
    limit: int
    """The most neighbours of a query; from 1 to the number of points."""
    squared_radius: float | None
    """None for the nearest."""
    loops: int
    """A place in ``LOOPS``."""
    query_row: int

    @property
    def name(self) -> str:
        return "knn" if self.squared_radius is None else "radius"


@cache
def backend(name: str) -> ModuleType:
    return import_module(f"adaptive_gnn.geometry.{name}")


def served(where: str, like: Tensor, work: Callable[[ModuleType], Tensor]) -> Tensor:
    """``work(backend)``, on the device of ``like``. The CPU does it where that has no kernels."""
    if not devices.is_on_host(like):
        if reason := availability.obstacle(like.device):
            reporting.fall_back(where, reason)
            availability.warn_once_of_missing_kernels()
        else:
            try:
                return work(backend("on_gpu"))
            except KernelError as error:
                availability.give_way(where, error)
    return work(backend("on_cpu")).to(like.device)
