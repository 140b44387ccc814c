"""The operators of a simple layer: a reduction of the neighbours, and what each row then adds."""

from __future__ import annotations

from functools import lru_cache

import torch

from adaptive_gnn.ir.expression import ONE, load
from adaptive_gnn.ir.operator import COPY, Operand, Operator, Part, describe
from adaptive_gnn.ir.reducers import Reducer
from cupy_kernels.computation import TOTAL, Expr

_X, _WEIGHT, _EPS, _ROOT, _BIAS = range(5)


@lru_cache(maxsize=1024)
def convolution(
    reduce: Reducer, target: str, width: int, dtype: torch.dtype, *dtypes: torch.dtype | None
) -> Part:
    """``reduce(weight[e] * x[u]) + (1 + eps) * x[v] + root[v] + bias``, or its transpose.

    ``dtypes`` are those of these five tensors, and None for one that is absent.
    """
    operands: list[Operand] = []
    reads: list[int] = []

    def read(position: int, side: str, shape: tuple[int, ...] = ()) -> Expr:
        operands.append(Operand(side, shape, dtypes[position] or dtype))
        reads.append(position)
        return load(len(operands) - 1)

    row, finish = (width,), TOTAL
    message = read(_X, "u" if target == "v" else "v", row)
    if dtypes[_WEIGHT]:
        message = ("mul", message, read(_WEIGHT, "e"))
    if dtypes[_EPS]:
        finish = ("add", finish, ("mul", ("add", ONE, read(_EPS, "g")), read(_X, target, row)))
    if dtypes[_ROOT]:
        finish = ("add", finish, read(_ROOT, target, row))
    if dtypes[_BIAS]:
        finish = ("add", finish, read(_BIAS, "g", row))
    reduce = reduce if target == "v" else reduce.transposed
    op = describe(message, tuple(operands), row, target, reduce, row, dtype)
    return Part(op.but(finish=finish, in_layer=True), tuple(reads))


@lru_cache(maxsize=1024)
def extreme(reduce: Reducer, width: int, dtype: torch.dtype, ties: str) -> Operator:
    """The max or min of the neighbours."""
    row = (width,)
    op = describe(COPY, (Operand("u", row, dtype),), row, "v", reduce, row, dtype, ties)
    return op.but(in_layer=True)
