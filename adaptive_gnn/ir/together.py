"""The gradients of an operator that takes several reductions of its message."""

from __future__ import annotations

from functools import lru_cache, reduce

import torch

from adaptive_gnn.ir.expression import ONE, ZERO, load
from adaptive_gnn.ir.operator import Operand, Operator, Part, accumulator
from adaptive_gnn.ir.reducers import SQUARES, Reducer
from cupy_kernels.computation import Expr


@lru_cache(maxsize=1024)
def gradients(
    op: Operator, index: torch.dtype, members: tuple[Reducer, ...]
) -> tuple[Part | None, ...]:
    """One per operand, from the results of these members: each is a single pass.

    After the operands they read, for each member in turn, its gradient, which is already divided
    by the degree of a mean or among ``share`` ties. A max or min follows that with its result for
    ``share`` ties, or with the chosen edges, of type ``index``, for ``first`` ones.
    """
    result = Operand(op.target, op.out_shape, op.dtype)
    extras: list[Operand] = []
    seeds: list[Expr] = []
    for member in members:
        slot = len(op.operands) + len(extras)
        seed = load(slot)
        is_divided = member.is_average or (member.is_extreme and op.ties == "share")
        extras.append(result._replace(dtype=accumulator(op.dtype)) if is_divided else result)
        if member is SQUARES:
            seed = ("mul", ("add", seed, seed), op.message)
        elif member.is_extreme and op.ties == "share":
            seed = ("mul", ("select", ("eq", op.message, load(slot + 1)), ONE, ZERO), seed)
            extras.append(result)
        elif member.is_extreme:
            seed = ("select", ("picked", slot + 1), seed, ZERO)
            extras.append(result._replace(dtype=index))
        seeds.append(seed)
    # The terms of a variance cancel, so they meet before those of max and min join them.
    total = reduce(lambda a, b: ("add", a, b), reversed(seeds))
    return tuple(op.pull_back(slot, total, tuple(extras)) for slot in range(len(op.operands)))
