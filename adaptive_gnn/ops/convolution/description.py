"""What a convolution computes: a message, its reduction, and what is then done to each row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.ir.expression import ONE, load
from adaptive_gnn.ir.operator import Operand, Operator, describe
from cupy_kernels.computation import TOTAL, Expr


class Kind(NamedTuple):
    factor: str | None
    """The function of a destination's degree that is needed."""
    replaces_loops: bool = False
    """Whether the graph's own loops give way to exactly one on every node."""

    def factors(self, degrees: Tensor) -> Tensor:
        """``degrees`` leave out loops that are replaced. A node with no edge gets 0."""
        degrees = degrees + self.replaces_loops
        factors = degrees.reciprocal() if self.factor == "inverse" else degrees.rsqrt()
        return factors.masked_fill_(degrees == 0, 0)


KINDS = {
    "sum": Kind(None),
    "mean": Kind("inverse"),
    "max": Kind(None),
    "min": Kind(None),
    "normalised": Kind("inverse root"),
    "normalised with loops": Kind("inverse root", True),
}

Dtypes = tuple[torch.dtype | None, ...]
_X, _WEIGHT, _EPS, _ROOT, _BIAS, _FACTORS, _GATHERED = range(7)
"""The order of a call's tensors. The last is ``x``, times its factors if ``prescaled``."""


class Step(NamedTuple):
    bare: Operator
    """The reduction alone."""
    whole: Operator
    """The same, with the operands of ``finish`` after its own."""
    finish: Expr
    pick: Callable[[Sequence[Any]], Sequence[Any]]
    """Takes a call's tensors to the operands of ``whole``."""


def with_root(bare: Operator) -> tuple[Operator, Expr]:
    """The operator with one more operand, and the ``finish`` that adds that to the result."""
    operands = (*bare.operands, Operand(bare.target, bare.shape, bare.dtype))
    fields = bare.shape, bare.target, bare.reduce, bare.out_shape, bare.dtype
    return describe(bare.expr, operands, *fields), ("add", TOTAL, load(len(bare.operands)))


def scales_columns(kind: str, target: str) -> bool:
    """The transpose of a mean divides by the degree of the end that it gathers from."""
    return kind.startswith("normalised") or (kind, target) == ("mean", "u")


@lru_cache(maxsize=1024)
def step_of(
    kind: str, target: str, width: int, dtype: torch.dtype, dtypes: Dtypes, prescaled: bool
) -> Step:
    """``dtypes`` are those of the call's tensors, and None for one that is absent."""
    operands: list[Operand] = []
    positions: list[int] = []

    def read(position: int, side: str, shape: tuple[int, ...] = ()) -> Expr:
        given = dtypes[position]
        assert given is not None
        operands.append(Operand(side, shape, given))
        positions.append(position)
        return load(len(operands) - 1)

    def operator() -> Operator:
        reduce = "mean" if (kind, target) == ("mean", "v") else "sum"
        return describe(message, tuple(operands), row, target, reduce, row, dtype)

    row, source = (width,), "u" if target == "v" else "v"
    message = read(_GATHERED, source, row)
    if scales_columns(kind, target) and not prescaled:
        message = ("mul", message, read(_FACTORS, source))
    if dtypes[_WEIGHT]:
        message = ("mul", message, read(_WEIGHT, "e"))
    bare, finish = operator(), TOTAL

    if kind.startswith("normalised"):
        factor = read(_FACTORS, target)
        if KINDS[kind].replaces_loops:
            own = read(_GATHERED, target, row)
            finish = ("add", finish, own if prescaled else ("mul", own, factor))
        finish = ("mul", finish, factor)
    if dtypes[_EPS]:
        finish = ("add", finish, ("mul", ("add", ONE, read(_EPS, "g")), read(_X, target, row)))
    if dtypes[_ROOT]:
        finish = ("add", finish, read(_ROOT, target, row))
    if dtypes[_BIAS]:
        finish = ("add", finish, read(_BIAS, "g", row))
    pick = itemgetter(*positions) if len(positions) > 1 else itemgetter(slice(_GATHERED, None))
    return Step(bare, operator(), finish, pick)
