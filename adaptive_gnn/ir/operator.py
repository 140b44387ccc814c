"""The one description of a graph operator, and the operators that are its gradients."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch

from adaptive_gnn.ir.expression import ONE, ZERO, derivative, load, renumber, rounded, slots
from adaptive_gnn.ir.reducers import BY_NAME, NONE, SUM, Reducer
from cupy_kernels.computation import LEAVES, TOTAL, Expr
from cupy_kernels.definitions import read_name
from cupy_kernels.formulas import formula, substituted

Shape = tuple[int, ...]

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INDEX_DTYPES = (torch.int64, torch.int32)
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


class Operand(NamedTuple):
    side: str
    """A row per source (``u``), destination (``v``) or edge (``e``), or one for all (``g``); or
    rows that the edges pick by the graph's third index (``w``)."""
    shape: Shape
    """The dimensions after the first."""
    dtype: torch.dtype
    """A bool is read as 0 or 1, and has no gradient."""


class Softmax(NamedTuple):
    """Weights each message by ``dropout(softmax(scale * score))`` over the edges into its node."""

    score: Expr
    dot: bool = False
    """Whether the score is summed over the last dimension."""
    scale: float = 1.0
    dropout: float = 0.0
    """The probability. Unless it is 0, a call needs a mask of the weights that are kept."""
    masked_rows_are_zero: bool = False
    """Otherwise a row whose scores are all ``-inf`` gives NaN."""

    @property
    def boost(self) -> float:
        """What dropout multiplies the kept weights by."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


class Part(NamedTuple):
    """An operator that reads some of a call's tensors, such as a gradient."""

    operator: Operator
    reads: tuple[int, ...]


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
    """``u``, ``v``, ``w``, or ``e`` with the reducer ``NONE``."""
    reduce: Reducer
    out_shape: Shape
    """The features of the result. Messages are summed where this broadcasts to ``shape``."""
    dtype: torch.dtype
    ties: str = "none"
    """Who gets the gradient of a max or min: the ``first`` edge or a ``share`` each."""
    finish: Expr = TOTAL
    """What becomes of each reduced row: sums and products, with ``TOTAL`` on their left."""
    softmax: Softmax | None = None
    packing: tuple[int, int] = (0, 0)
    """How many of the first operands lie side by side in one matrix, and how many such parts that
    has. A further part is added to the result."""
    in_layer: bool = False
    """Whether it is the sparse part of a whole layer, which may take the edges in any order."""

    def but(self, **changes: Any) -> Operator:
        return _interned(*[changes.get(f.name, getattr(self, f.name)) for f in fields(self)])

    @cached_property
    def real(self) -> torch.dtype:
        """The type of all arithmetic."""
        dtypes = (self.dtype, *(operand.dtype for operand in self.operands))
        return torch.float64 if torch.float64 in dtypes else torch.float32

    @cached_property
    def message(self) -> Expr:
        """``expr`` as it is compared: values that round to the same result are ties.

        A variance compares too. That of one message is zero only if both means see one value.
        """
        is_exact = self.expr[0] == "load" and self.operands[self.expr[1]].dtype == self.dtype
        if (self.reduce.is_extreme or self.reduce.members) and not is_exact:
            return rounded(self.expr, self.dtype, self.real)
        return self.expr

    @cached_property
    def name(self) -> str:
        """For the report."""
        sides = ", ".join(operand.side for operand in self.operands)
        if self.softmax:
            return f"attention({sides})"
        text = _spell(self.expr, self.operands)
        text = f"f({sides})" if len(text) > 48 else text
        text = f"dot {text}" if self.out_shape != self.shape else text
        return (
            f"{text} -> e" if self.target == "e" else f"{self.reduce.name} {text} -> {self.target}"
        )

    def part(self, expr: Expr, extras: tuple[Operand, ...] = (), **changes: Any) -> Part:
        """Another expression, with no finish, of the operands and ``extras`` that it reads."""
        reads, available = tuple(slots(expr)), self.operands + extras
        own = {"expr": renumber(expr, reads.index), "operands": tuple(available[i] for i in reads)}
        plain = {"finish": TOTAL, "softmax": None, "packing": (0, 0), "in_layer": False}
        return Part(self.but(**own | plain | {"ties": "none"} | changes), reads)

    @cached_property
    def bare(self) -> Part:
        """The reduction without the finish."""
        return self.part(self.expr, ties=self.ties)

    @cached_property
    def turned(self) -> Operator:
        """The same on the graph whose destinations and third index have changed places."""
        other = {"v": "w", "w": "v"}
        operands = tuple(o._replace(side=other.get(o.side, o.side)) for o in self.operands)
        return self.but(operands=operands, target=other.get(self.target, self.target))

    def pull_back(
        self, slot: int, seed: Expr, extras: tuple[Operand, ...], only: Expr | None = None
    ) -> Part | None:
        """The gradient of an operand when ``seed`` is that of each message, ``only`` on some.

        That of a ``g`` operand comes per destination, for the caller to add up.
        """
        side, shape, dtype = self.operands[slot]
        expr = None if dtype is torch.bool else derivative(self.expr, slot, seed)
        if expr is None:
            return None
        return self.part(
            expr if only is None else ("select", only, expr, ZERO),
            extras,
            target="v" if side == "g" else side,
            reduce=NONE if side == "e" else SUM,
            out_shape=shape,
            dtype=accumulator(dtype) if side == "g" else dtype,
            in_layer=self.in_layer,
        )

    @cached_property
    def statistics(self) -> tuple[Operator, ...]:
        """The reductions of the same operands that its reducer's gradient reads."""
        return tuple(
            self.but(
                expr=substituted(formula(text, "m"), (self.expr,)),
                reduce=BY_NAME[name],
                dtype=accumulator(self.dtype),
            )
            for name, text in self.reduce.statistics
        )

    def gradients(
        self, index: torch.dtype, through_losers: bool = False
    ) -> tuple[Part | None, ...]:
        """One per operand. After the operands they read the result's gradient, and then:

        for a mean, the inverse degrees; for ``first`` ties, the chosen edges, of type ``index``;
        for ``share`` ties, the result, and the gradient is already divided among the ties;
        otherwise the ``statistics``. With ``through_losers``, an edge that is not the first still
        takes its zero through the expression, as in autograd, where 0 * inf is NaN.
        """
        return _gradients(self, index, through_losers)


@lru_cache(maxsize=4096)
def _gradients(op: Operator, index: torch.dtype, through_losers: bool) -> tuple[Part | None, ...]:
    count, real = len(op.operands), accumulator(op.dtype)
    seed, extra, only = load(count), load(count + 1), None
    result = Operand(op.target, op.out_shape, op.dtype)
    extras: tuple[Operand, ...] = (result,)
    if op.reduce.is_average:
        seed = ("mul", seed, extra)
        extras += (Operand(op.target, (), real),)
    elif op.ties == "first":
        only = ("picked", count + 1)
        if through_losers:
            seed, only = ("select", only, seed, ZERO), None
        extras += (result._replace(dtype=index),)
    elif op.ties == "share":
        seed = ("mul", ("select", ("eq", op.message, extra), ONE, ZERO), seed)
        extras = (result._replace(dtype=real), result)
    elif op.reduce.gradient:
        values = (seed, op.expr, *[load(count + 1 + i) for i in range(len(op.statistics))])
        seed = substituted(formula(op.reduce.gradient, "g m a b c"), values)
        extras += (result._replace(dtype=real),) * len(op.statistics)
    return tuple(op.pull_back(slot, seed, extras, only) for slot in range(count))


_operators: WeakValueDictionary[tuple[Any, ...], Operator] = WeakValueDictionary()


def _interned(*values: Any) -> Operator:
    return _operators.setdefault(values, Operator(*values))


@lru_cache(maxsize=4096)
def describe(
    expr: Expr,
    operands: tuple[Operand, ...],
    shape: Shape,
    target: str,
    reduce: Reducer,
    out_shape: Shape,
    dtype: torch.dtype,
    ties: str = "none",
) -> Operator:
    """The operator with these fields. ``ties`` may be ``none`` only if no gradient is wanted."""
    return Operator(expr, operands, shape, target, reduce, out_shape, dtype, ties).but()


@lru_cache(maxsize=1024)
def classic(
    name: str, operands: tuple[Operand, ...], reduce: Reducer, dtype: torch.dtype, ties: str
) -> Operator:
    """``copy`` of one operand, or ``add``, ``sub``, ``mul``, ``div`` or ``dot`` of two."""
    left, right = list(operands[0].shape), list(operands[-1].shape)
    try:
        shape = tuple(torch.broadcast_shapes(left, right))
    except (RuntimeError, ValueError):
        raise ValueError(
            f"the feature shapes of lhs and rhs must broadcast, got {left} and {right}"
        ) from None
    out_shape = (*shape[:-1], 1) if name == "dot" and shape else shape
    target = "e" if reduce is NONE else "v"
    return describe(CLASSIC[name], operands, shape, target, reduce, out_shape, dtype, ties)


COPY, PRODUCT = load(0), ("mul", load(0), load(1))
CLASSIC: dict[str, Expr] = {
    "copy": COPY,
    **{name: (name, load(0), load(1)) for name in ("add", "sub", "mul", "div")},
    "dot": PRODUCT,
}


def operands_of(tensors: Any, sides: Any) -> tuple[Operand, ...]:
    pairs = zip(tensors, sides, strict=False)
    return tuple([Operand(side, tuple(tensor.shape[1:]), tensor.dtype) for tensor, side in pairs])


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
