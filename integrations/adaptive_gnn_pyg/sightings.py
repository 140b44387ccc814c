"""A light record of the indices that stock code serves: how often each came, and its range.

The range is checked on a GPU because a bad id would kill the CUDA context in stock code. No result
depends on this record, so unlike the structure cache it may be stale.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.graph.bounds import row_bounds
from adaptive_gnn_pyg.eligibility import index_obstacle

_UNKNOWN = (math.inf,)


class Sighting:
    __slots__ = ("alive", "bounds", "count", "is_slice", "version")

    def __init__(self, index: Tensor, bounds: Sequence[float], count: int, is_slice: bool) -> None:
        storage, sightings = index.untyped_storage(), _sightings
        key = id(storage)
        self.alive = weakref.ref(storage, lambda _: sightings.pop(key, None))
        self.version = None if index.is_inference() else index._version
        self.bounds = bounds
        """The ids of each row lie in ``[0, bound)``; infinite if that is not known."""
        self.count, self.is_slice = count, is_slice
        sightings[key] = self

    def bound(self, index: Tensor) -> float:
        """That of the row which ``index`` is."""
        return self.bounds[-1 if index.storage_offset() else 0]


_sightings: dict[int, Sighting] = {}


def recall(index: Tensor) -> Sighting | None:
    return _sightings.get(id(index.untyped_storage()))


def sight(index: Any, dims: int = 1) -> Sighting | None:
    """The record of an index, or None if we cannot read it. A new one on a GPU costs one wait."""
    if type(index) is not Tensor or not torch._C._has_storage(index):
        return None
    storage = index.untyped_storage()
    seen = _sightings.get(id(storage))
    if seen is not None and (seen.version is None or seen.version == index._version):
        return seen
    if index_obstacle(index, dims):
        return None
    count, stride = index.shape[-1], index.stride(-1)
    rows = storage.nbytes() / (count * index.itemsize or math.inf)
    if rows not in (1, 2) or not 1 <= stride <= rows:
        return Sighting(index, _UNKNOWN, 0, True)
    if devices.is_on_host(index):
        return Sighting(index, (0,), 0, False)  # stock code raises by itself
    return Sighting(
        index, row_bounds(index, storage.data_ptr(), int(rows), count, stride), 0, False
    )


def vouch(index: Tensor, bounds: Sequence[float], loops: float, count: int = 0) -> None:
    """Spares the wait for an ``edge_index`` made of checked edges and so many self loops."""
    Sighting(index, (max(bounds[0], loops), max(bounds[-1], loops)), count, False)
