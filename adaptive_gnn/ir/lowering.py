"""Fits an operator's broadcasting to the heads x depth grid that kernels work on."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

import torch

from adaptive_gnn.ir.expression import ONE, ZERO, load, slots
from adaptive_gnn.ir.operator import (
    Operand,
    Operator,
    Part,
    Shape,
    accumulator,
    dtype_name,
)
from adaptive_gnn.ir.reducers import NONE
from cupy_kernels.computation import LEAVES, Computation, Expr, Input

_MAX_WIDTH = 2**28
"""The kernels count a row's bytes in 32 bits."""
_SPREADS = {(True, True): "full", (True, False): "head", (False, True): "depth"}
_SUMS = {"head": "dot", "depth": "heads", "scalar": "grid"}
"""What is summed over for a per-edge result of each spread."""


class Lowered(NamedTuple):
    computation: Computation
    heads: int
    depth: int


def _grid(shape: Shape, members: list[Shape]) -> tuple[int, int, list[str]] | None:
    """Heads, depth and each member's spread; None if they broadcast in more than two runs."""
    sizes: list[int] = []
    patterns: list[list[bool]] = []
    for dim in range(-len(shape), 0):
        if shape[dim] == 1:
            continue
        pattern = [-dim <= len(member) and member[dim] != 1 for member in members]
        if patterns and patterns[-1] == pattern:
            sizes[-1] *= shape[dim]
        else:
            patterns.append(pattern)
            sizes.append(shape[dim])
    if len(sizes) > 2:
        return None
    if not sizes:
        return 1, 1, ["full"] * len(members)
    spreads = [_SPREADS.get(pair, "scalar") for pair in zip(patterns[0], patterns[-1], strict=True)]
    return sizes[0] if len(sizes) == 2 else 1, sizes[-1], spreads


@lru_cache(maxsize=4096)
def lower(op: Operator) -> Lowered | None:
    """The kernel's view of ``op``, or None if it has to be :func:`simplified` first."""
    if prod(op.shape) > _MAX_WIDTH:
        raise ValueError(f"expected at most {_MAX_WIDTH} features per row, got {prod(op.shape)}")
    grid = _grid(op.shape, [*(operand.shape for operand in op.operands), op.out_shape])
    if grid is None:
        return None
    heads, depth, (*spreads, out_spread) = grid
    reduce = op.reduce.name
    if out_spread != "full":
        if op.target != "e":
            return None
        reduce = _SUMS[out_spread] if heads > 1 else "dot"

    at = {"u": "col", "v": "row", "w": "third", "e": "edge", "g": "all"}
    if op.target != "e":
        at["v"], at[op.target] = at[op.target], "row"
    inputs = tuple(
        Input(at[operand.side], spread, dtype_name(operand.dtype))
        for operand, spread in zip(op.operands, spreads, strict=True)
    )
    computation = Computation(
        op.message,
        inputs,
        max(slots(op.expr, ("const",)), default=-1) + 1,
        reduce,
        op.ties,
        dtype_name(op.dtype),
        dtype_name(op.real),
    )
    return Lowered(computation, heads, depth)


def lowered(op: Operator) -> Lowered:
    """Of an operator that is known to need no simplifying."""
    found = lower(op)
    assert found is not None
    return found


@lru_cache(maxsize=1024)
def split(op: Operator, unreadable: frozenset[int]) -> tuple[Operator, tuple[Part, ...]]:
    """``op`` with further operands, and the per-edge operators that give these.

    They are the largest parts that read no ``unreadable`` operand. A gradient compares a message
    with a kernel's result, or subtracts the two. PyTorch's functions round otherwise, so only a
    kernel can repeat that message.
    """
    parts: dict[Expr, int] = {}

    def outside(node: Expr) -> Expr:
        if node[0] in LEAVES or not slots(node):
            return node
        if not unreadable.isdisjoint(slots(node)):
            return (node[0], *map(outside, node[1:]))
        is_condition = node[0] in ("gt", "le", "eq")
        part = ("select", node, ONE, ZERO) if is_condition else node
        value = load(parts.setdefault(part, len(op.operands) + len(parts)))
        return ("gt", value, ZERO) if is_condition else value

    expr = outside(op.expr)
    operands = op.operands + (Operand("e", op.shape, op.real),) * len(parts)
    per_edge = {"target": "e", "reduce": NONE, "out_shape": op.shape, "dtype": op.real}
    return op.but(expr=expr, operands=operands), tuple(op.part(e, (), **per_edge) for e in parts)


@lru_cache(maxsize=1024)
def simplified(op: Operator) -> Operator:
    """An operator that lowers, with expanded operands or a result that is yet to be summed."""
    operands = op.operands
    if _grid(op.shape, [operand.shape for operand in operands]) is None:
        operands = tuple(o if prod(o.shape) == 1 else o._replace(shape=op.shape) for o in operands)
    dtype = op.dtype if prod(op.out_shape) == prod(op.shape) else accumulator(op.dtype)
    return op.but(operands=operands, out_shape=op.shape, dtype=dtype)


def align(tensor: torch.Tensor, rank: int) -> torch.Tensor:
    """Pads a tensor's feature dimensions on the left to ``rank``, as broadcasting does."""
    return tensor.reshape(tensor.shape[0], *[1] * (rank + 1 - tensor.dim()), *tensor.shape[1:])


def sum_features(values: torch.Tensor, op: Operator) -> torch.Tensor:
    """Takes ``[rows, *op.shape]`` to the result of ``op``. Never returns a view."""
    padded = (1,) * (len(op.shape) - len(op.out_shape)) + op.out_shape
    rows = values.shape[0]
    summed = values.sum_to_size(rows, *padded).reshape(rows, *op.out_shape)
    return summed.to(op.dtype, copy=True)
