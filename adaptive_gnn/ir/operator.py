"""The one description of a graph operator, and the operators that are its gradients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch

from adaptive_gnn.ir.expression import ONE, ZERO, derivative, load, renumber, rounded, slots
from cupy_kernels.computation import LEAVES, Expr
from cupy_kernels.definitions import read_name

Shape = tuple[int, ...]

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


class Operand(NamedTuple):
    side: str
    """A row per source (``u``), destination (``v``) or edge (``e``), or one for all (``g``)."""
    shape: Shape
    """The dimensions after the first."""
    dtype: torch.dtype


class Gradient(NamedTuple):
    operator: Operator
    reads: tuple[int, ...]
    """Its operands, as positions among the forward operands followed by the extra ones."""


@dataclass(frozen=True, eq=False)
class Operator:
    """Evaluates ``expr`` for every edge and feature, and reduces the values onto ``target``.

    Made by :func:`describe`, so that equal operators are one object and hash by identity.
    """

    expr: Expr
    operands: tuple[Operand, ...]
    shape: Shape
    """The features of one message, to which the operands broadcast."""
    target: str
    """``u``, ``v`` or ``e``."""
    reduce: str
    """``sum``, ``mean``, ``max`` or ``min``; ``none`` for the target ``e``."""
    out_shape: Shape
    """The features of the result. Messages are summed where this broadcasts to ``shape``."""
    dtype: torch.dtype
    ties: str
    """Who gets the gradient of a max or min: the ``first`` edge or a ``share`` each."""

    @property
    def is_extreme(self) -> bool:
        return self.reduce in ("max", "min")

    @cached_property
    def real(self) -> torch.dtype:
        """The type of all arithmetic."""
        dtypes = (self.dtype, *(operand.dtype for operand in self.operands))
        return torch.float64 if torch.float64 in dtypes else torch.float32

    @cached_property
    def message(self) -> Expr:
        """``expr`` as it is compared: values that round to the same result are ties."""
        if self.is_extreme and self.expr[0] != "load":
            return rounded(self.expr, self.dtype)
        return self.expr

    @cached_property
    def name(self) -> str:
        text = _spell(self.expr, self.operands)
        if len(text) > 48:
            text = f"f({', '.join(operand.side for operand in self.operands)})"
        if self.out_shape != self.shape:
            text = f"dot {text}"
        return f"{text} -> e" if self.target == "e" else f"{self.reduce} {text} -> {self.target}"

    def pull_back(
        self, slot: int, seed: Expr, extras: tuple[Operand, ...], only: Expr | None = None
    ) -> Gradient | None:
        """The gradient of an operand when ``seed`` is that of each message, ``only`` on some.

        That of a ``g`` operand comes per destination, for the caller to add up.
        """
        expr = derivative(self.expr, slot, seed)
        if expr is None:
            return None
        if only is not None:
            expr = ("select", only, expr, ZERO)
        reads = tuple(slots(expr))
        available = self.operands + extras
        side, shape, dtype = self.operands[slot]
        operator = describe(
            renumber(expr, reads.index),
            tuple(available[position] for position in reads),
            self.shape,
            "v" if side == "g" else side,
            "none" if side == "e" else "sum",
            shape,
            accumulator(dtype) if side == "g" else dtype,
        )
        return Gradient(operator, reads)

    def gradients(self, index: torch.dtype) -> tuple[Gradient | None, ...]:
        """One per operand. The extra operands are the result's gradient, and then:

        for a mean, the inverse degrees; for ``first`` ties, the chosen edges, of type ``index``;
        for ``share`` ties, the result, and the gradient is already divided among the ties.
        """
        return _gradients(self, index)


@lru_cache(maxsize=4096)
def _gradients(op: Operator, index: torch.dtype) -> tuple[Gradient | None, ...]:
    count = len(op.operands)
    seed, extra, only = load(count), load(count + 1), None
    result = Operand(op.target, op.out_shape, op.dtype)
    extras: tuple[Operand, ...] = (result,)
    if op.reduce == "mean":
        seed = ("mul", seed, extra)
        extras += (Operand(op.target, (), accumulator(op.dtype)),)
    elif op.ties == "first":
        only = ("picked", count + 1)
        extras += (result._replace(dtype=index),)
    elif op.ties == "share":
        seed = ("mul", ("select", ("eq", op.message, extra), ONE, ZERO), seed)
        extras = (result._replace(dtype=accumulator(op.dtype)), result)
    return tuple(op.pull_back(slot, seed, extras, only) for slot in range(count))


@lru_cache(maxsize=4096)
def describe(
    expr: Expr,
    operands: tuple[Operand, ...],
    shape: Shape,
    target: str,
    reduce: str,
    out_shape: Shape,
    dtype: torch.dtype,
    ties: str = "none",
) -> Operator:
    """The operator with these fields. ``ties`` may be ``none`` only if no gradient is wanted."""
    return Operator(expr, operands, shape, target, reduce, out_shape, dtype, ties)


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "gt": ">", "le": "<=", "eq": "=="}


def _spell(expr: Expr, operands: tuple[Operand, ...]) -> str:
    name = read_name(expr[0])[0]
    if name == "flat":
        return _spell(expr[1], operands)
    if name == "load":
        return operands[expr[1]].side
    if name in LEAVES:
        return f"{expr[1]:g}" if name == "lit" else name
    arguments = [_spell(argument, operands) for argument in expr[1:]]
    if name in _SIGNS:
        return f"({_SIGNS[name].join(arguments)})"
    return f"{name}({', '.join(arguments)})"
