"""Statistics of each node's messages, such as PNA's, from one pass over the edges."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from adaptive_gnn.ir.reducers import MEAN, PUBLIC, SQUARES, Reducer, together

_LEAST_VARIANCE = 1e-5
"""Up to this, the deviation is 0 and has no gradient, as in PyG."""


class Statistic(NamedTuple):
    name: str
    """``sum``, ``mean``, ``max``, ``min``, ``var`` or ``std``."""
    holds_squares: bool = False
    """Whether a variance takes the mean of the squares as a constant."""


@lru_cache(maxsize=256)
def reducer_for(statistics: tuple[Statistic, ...]) -> Reducer | None:
    """The pass that they follow from. None if they need just one reduction, or name one twice."""
    names = {name for name, _ in statistics}
    members = {PUBLIC[name] for name in names & PUBLIC.keys()}
    if names & {"var", "std"}:
        members |= {MEAN, SQUARES}
    return together(members) if len(members) > 1 and len(names) == len(statistics) else None


def _derived(statistic: Statistic, results: Mapping[Reducer, Tensor]) -> Tensor:
    if statistic.name in PUBLIC:
        return results[PUBLIC[statistic.name]]
    mean, squares = results[MEAN], results[SQUARES]
    variance = (squares.detach() if statistic.holds_squares else squares) - mean * mean
    if statistic.name == "var":
        return variance
    root = variance.clamp(min=_LEAST_VARIANCE).sqrt()
    return root.masked_fill(root <= math.sqrt(_LEAST_VARIANCE), 0.0)


def derive(
    statistics: Sequence[Statistic], reduce: Reducer, results: Sequence[Tensor]
) -> list[Tensor]:
    """``results`` are those of the members of :func:`reducer_for`."""
    by_member = dict(zip(reduce.members, results, strict=True))
    return [_derived(statistic, by_member) for statistic in statistics]
