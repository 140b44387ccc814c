"""Checks of the arguments that several samplers take."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Set
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.sampling.randomness import MAX_HOPS


def fanout(value: Any, name: str = "fanout") -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not -1 <= number < 2**31:
        raise ValueError(f"{name} must be -1, for all edges, or lie in [0, 2³¹), got {number}")
    return number


def fanout_of_each(values: Tensor, name: str = "fanout") -> Tensor:
    """Integers as int64, checked with one wait."""
    values = values.long()
    if len(values):
        for extreme in torch.stack(values.aminmax()).tolist():
            fanout(extreme, name)
    return values


def fanouts(values: Any, name: str = "fanouts") -> list[int]:
    if not hasattr(values, "__len__") or isinstance(values, Mapping | Set):
        raise TypeError(f"{name} must list an integer for each hop, got {values!r}")
    if len(values) > MAX_HOPS:
        raise ValueError(f"{name} may hold {MAX_HOPS} hops, got {len(values)}")
    return [fanout(value, f"each of {name}") for value in values]


def positive(value: Any, name: str) -> int:
    if (number := checks.size(value, name)) == 0:
        raise ValueError(f"{name} must be at least 1, got 0")
    return number


def real(value: Any, name: str, lowest: float, highest: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not lowest <= float(value) <= highest:
        raise ValueError(f"{name} must lie in [{lowest:g}, {highest:g}], got {value}")
    return float(value)


def node2vec(p: Any, q: Any) -> tuple[float, float]:
    return real(p, "p", 1e-100, 1e100), real(q, "q", 1e-100, 1e100)


def weights(value: object, name: str, count: int, per: str, device: torch.device) -> Tensor:
    """A float for each of ``count`` items; a mask gives 0 and 1. The values are not looked at."""
    if isinstance(value, Tensor) and value.dtype == torch.bool:
        value = value.float()
    given = checks.features(value, name, count, per, device)
    if given.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got the shape {list(given.shape)}")
    return given


def check_weights(extremes: Iterable[float], name: str) -> None:
    """Refuses bad weights by their extremes, which callers fetch in a wait of their own."""
    for extreme in extremes:
        if not 0 <= extreme < math.inf:
            raise ValueError(f"{name} must be finite and not negative, got {extreme}")


def vector(value: object, name: str, device: torch.device, count: int | None = None) -> Tensor:
    """Contiguous int64. Its values are not looked at, so this does not wait."""
    tensor = checks.index(value, name)
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but must be on {device}")
    if count is not None and len(tensor) != count:
        raise ValueError(f"{name} must have {count} entries, got {len(tensor)}")
    return tensor.long().contiguous()
