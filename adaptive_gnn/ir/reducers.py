"""The ways in which the messages to a node become one row."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple


class Factor(NamedTuple):
    """A number per node that the graph supplies: a power of its degree, or 0 if that is 0."""

    side: str
    """The end of an edge, ``u`` or ``v``, whose number multiplies the edge's message."""
    degree: str
    """``v`` counts a node's incoming edges, and ``u`` its outgoing ones."""
    power: float


@dataclass(eq=False)
class Reducer:
    """All that the back ends and the gradients know of a reduction. See also reducer.cuh."""

    name: str
    combine: str = "add"
    """The primitive that joins two values."""
    identity: float = 0.0
    empty: float = 0.0
    """The result of a node without messages."""
    aliases: tuple[str, ...] = ()
    """Its other names in the frameworks. The first is that of ``Tensor.scatter_reduce``."""
    is_average: bool = False
    """Whether the kernels divide by the number of messages, and so apply the ``factors``."""
    factors: tuple[Factor, ...] = ()
    replaces_loops: bool = False
    """Whether the graph's own loops give way to exactly one on every node."""
    statistics: tuple[tuple[str, str], ...] = ()
    """Further reductions that the gradient reads: a reducer's name, and a formula of ``m``."""
    gradient: str = ""
    """That of a message ``m``, from the result's ``g`` and the statistics ``a``, ``b`` and ``c``.
    Sums need none, and maxima follow the operator's rule for ties."""
    members: tuple[Reducer, ...] = ()
    """Of one that :func:`together` has made."""

    def __post_init__(self) -> None:
        self.is_linear = self.combine == "add"
        self.is_extreme = self.combine in ("maximum", "minimum")
        self.results = len(self.members) or 1
        self.extremes = self.is_extreme + sum(member.is_extreme for member in self.members)

    @cached_property
    def transposed(self) -> Reducer:
        """Of a linear reducer: the one that takes the result's gradient back to the sources."""
        return replace(self, is_average=False) if self.is_average else self


NONE = Reducer("none")
"""Keeps a result per edge."""
SUM = Reducer("sum", aliases=("sum", "add"))
MEAN = Reducer("mean", aliases=("mean",), is_average=True, factors=(Factor("v", "v", -1),))
MAX = Reducer("max", "maximum", -math.inf, aliases=("amax",))
MIN = Reducer("min", "minimum", math.inf, aliases=("amin",))
PROD = Reducer(
    "prod",
    "mul",
    identity=1.0,
    empty=1.0,
    aliases=("prod", "mul"),
    # A message's gradient is the product of the others. Zeros cannot be divided out, so they are
    # counted, and their sum stands for a single one in a second derivative. Beside a zero, the
    # product of the rest may have overflowed.
    statistics=(
        ("prod", "1 if m == 0 else m"),
        ("sum", "1 if m == 0 else 0"),
        ("sum", "m if m == 0 else 0"),
    ),
    gradient="g * (a if (z := b - (1 if m == 0 else 0)) == 0 else "
    "(0 if 1 / a == 0 else a) * (c - (m if m == 0 else 0) if z == 1 else 0)) "
    "/ (1 if m == 0 else m)",
)
SQUARES = Reducer("squares", is_average=True)
"""The mean of the squares. It exists only as a member."""

MEMBERS = (MAX, MIN, SUM, MEAN, SQUARES)
"""What one pass can take together, in the order of its results."""


@cache
def _together(members: tuple[Reducer, ...]) -> Reducer:
    return Reducer("+".join([member.name for member in members]), "each", members=members)


def together(wanted: Collection[Reducer]) -> Reducer:
    """Two or more of ``MEMBERS``, which evaluate each message once.

    The rows of each result follow those of the one before, and so do the ties of max and min.
    """
    return _together(tuple([member for member in MEMBERS if member in wanted]))


PUBLIC = {reducer.name: reducer for reducer in (SUM, MEAN, MAX, MIN, PROD)}
BY_ALIAS = PUBLIC | {alias: reducer for reducer in PUBLIC.values() for alias in reducer.aliases}

# GCN's sums, in which each edge is divided by the roots of its ends' degrees.
_ROOTS = (Factor("u", "v", -0.5), Factor("v", "v", -0.5))
NORMALISED = Reducer("normalised", factors=_ROOTS)
NORMALISED_WITH_LOOPS = Reducer("normalised with loops", factors=_ROOTS, replaces_loops=True)
NORMALISED_BY_SIDE = Reducer("normalised by side", factors=(Factor("u", "u", -0.5), _ROOTS[1]))

BY_NAME = PUBLIC | {
    reducer.name: reducer
    for reducer in (NONE, SQUARES, NORMALISED, NORMALISED_WITH_LOOPS, NORMALISED_BY_SIDE)
}
