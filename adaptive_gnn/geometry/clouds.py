"""Checks points, and how they are divided into clouds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.graph.ids import NARROW_LIMIT
from adaptive_gnn.planning import policy
from adaptive_gnn.reporting import Unsupported

Array = np.ndarray[Any, Any]


class BadClouds(ValueError):
    """A batch vector or offsets on which the extensions give wrong pairs, or fault."""


class NotFinite(ValueError):
    """A coordinate is infinite or NaN."""


class Clouds(NamedTuple):
    """Only their types and shapes have been checked."""

    points: Tensor
    """A contiguous matrix of float32 or float64."""
    division: Tensor | None
    """Each point's cloud, or the offsets at which the clouds start; int64."""
    are_offsets: bool
    name: str

    def to(self, device: str) -> Clouds:
        division = None if self.division is None else self.division.to(device)
        return self._replace(points=self.points.to(device), division=division)


def real_type(*tensors: Tensor) -> torch.dtype:
    """That in which distances are computed. Doubles hold integers exactly."""
    is_narrow = all(t.is_floating_point() and t.dtype is not torch.float64 for t in tensors)
    return torch.float32 if is_narrow else torch.float64


def as_matrix(points: Tensor, name: str) -> Tensor:
    if points.layout is not torch.strided or points.is_complex():
        raise TypeError(f"{name} must be dense and real, got {points.layout} of {points.dtype}")
    if points.dim() == 0 or (not points.numel() and len(points)):
        raise ValueError(f"{name} must have coordinates in each row, got {list(points.shape)}")
    if points.requires_grad:
        points = points.detach()
    if points.dim() == 2:
        return points
    return points.reshape(points.shape[0], math.prod(points.shape[1:]))


def _in_memory(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype is not dtype:
        tensor = tensor.to(dtype)
    return launcher.readable(tensor, dtype.itemsize) if tensor.numel() else tensor


def checked(
    points: Tensor, division: Tensor | None, are_offsets: bool, name: str, real: torch.dtype
) -> Clouds:
    points = _in_memory(as_matrix(points, name), real)
    count = points.shape[0]
    if count >= NARROW_LIMIT:
        raise Unsupported(f"{name} must have under {NARROW_LIMIT} points, got {count}")
    if division is not None:
        if division.is_floating_point() or division.is_complex():
            raise TypeError(f"{_label(name, are_offsets)} must be integers, got {division.dtype}")
        if division.dim() != 1 or (
            division.shape[0] == 0 if are_offsets else division.shape[0] != count
        ):
            raise ValueError(
                f"{_label(name, are_offsets)} must be a vector that fits the {count} points, "
                f"got the shape {list(division.shape)}"
            )
        if division.device != points.device:
            raise ValueError(
                f"{name} is on {points.device}, but {_label(name, are_offsets)} is on "
                f"{division.device}"
            )
        division = _in_memory(division, torch.int64)
    return Clouds(points, division, are_offsets, name)


def _label(name: str, are_offsets: bool) -> str:
    return f"the {'ptr' if are_offsets else 'batch'} of {name}"


def as_array(tensor: Tensor) -> Array:
    """``Tensor.numpy()`` would mark the user's storage as no longer resizable."""
    return np.from_dlpack(tensor.cpu())


def check_finite(points: Tensor, name: str) -> None:
    # A sum is one launch. It may also overflow, so it only raises the suspicion.
    if not math.isfinite(points.sum()) and not (is_finite := points.isfinite().all(1)).all():
        at = int(is_finite.logical_not().nonzero()[0])
        raise NotFinite(f"{name} must be finite, but its point {at} is {points[at, :8].tolist()}")


def runs_of(batch: Tensor, label: str) -> tuple[Array, Array]:
    """The clouds that a batch vector names, and their sizes."""
    runs = torch.unique_consecutive(batch, return_counts=True)
    numbers, sizes = as_array(torch.stack(runs))
    if len(falls := np.flatnonzero(numbers[1:] < numbers[:-1])):
        earlier, later = numbers[falls[0] : falls[0] + 2]
        raise BadClouds(f"{label} must be sorted, but {later} follows {earlier}")
    if len(numbers) and numbers[0] < 0:
        raise BadClouds(f"{label} must not be negative, got {numbers[0]}")
    return numbers, sizes


def sizes_of(clouds: Clouds) -> tuple[Array, Array]:
    """The numbers and sizes of the clouds, once all that they hold is checked. It waits."""
    points, division, are_offsets, name = clouds
    check_finite(points, name)
    if division is None:
        return np.zeros(1, np.int64), np.array([len(points)], np.int64)
    if not are_offsets:
        return runs_of(division, _label(name, False))
    offsets = as_array(division)
    if offsets[0] != 0 or offsets[-1] != len(points) or (offsets[1:] < offsets[:-1]).any():
        raise BadClouds(f"{_label(name, True)} must rise from 0 to {len(points)}, got {offsets}")
    return np.arange(len(offsets) - 1), np.diff(offsets)


def offsets_of(sizes: Array) -> Array:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def paired_offsets(x: Clouds, y: Clouds) -> tuple[Array, Array]:
    """Where each cloud that either has starts in both, as checked by :func:`sizes_of`."""
    if x is y:
        offsets = offsets_of(sizes_of(x)[1])
        return offsets, offsets
    found = sizes_of(x), sizes_of(y)
    numbers = np.union1d(found[0][0], found[1][0])
    if numbers.any() and (x.division is None or y.division is None):
        whole, divided = (x, y) if x.division is None else (y, x)
        raise ValueError(f"{divided.name} has several clouds, so {whole.name} needs a batch too")
    sizes = np.zeros((2, len(numbers)), np.int64)
    for row, (own, counts) in zip(sizes, found, strict=True):
        row[numbers.searchsorted(own)] = counts
    return offsets_of(sizes[0]), offsets_of(sizes[1])


def tiers_of(offsets: Array) -> Array:
    """Cuts each cloud into growing ranges of ids, which are then searched in turn.

    A cap keeps the lowest ids, so the search of a crowded radius ends in an early, sparse tier.
    """
    cuts, reach = [offsets], policy.FIRST_TIER
    while reach < np.diff(offsets).max():
        cuts.append(np.minimum(offsets[:-1] + reach, offsets[1:]))
        reach *= policy.TIER_GROWTH
    return np.unique(np.concatenate(cuts))
