"""Derives the kernels' passes, gradients included, from an attention operator."""

from __future__ import annotations

from functools import lru_cache

from adaptive_gnn.ir.attention import softmax_of
from adaptive_gnn.ir.expression import ONE, ZERO, derivative, slots
from adaptive_gnn.ir.operator import Operator, dtype_name
from cupy_kernels.attention import GRAD, SLOPE, TOTAL, WEIGHT, Pass, PullBack, added
from cupy_kernels.computation import LEAVES, Expr, Input

_BY_DESTINATION = {"u": "col", "v": "row", "e": "edge", "g": "all"}
_BY_SOURCE = _BY_DESTINATION | {"u": "row", "v": "col"}


def _carried(op: Operator) -> int:
    """The first operand with one number per destination and head, or -1."""
    places = [(operand.side, operand.shape[1]) for operand in op.operands]
    return places.index(("v", 1)) if ("v", 1) in places else -1


def _simplified(expr: Expr) -> Expr:
    """Joins the two halves of a ``select``'s derivative, and drops factors of one."""
    if expr[0] in LEAVES:
        return expr
    name, *arguments = expr[0], *map(_simplified, expr[1:])
    a, b = arguments[0], arguments[-1]
    if name == "mul" and ONE in (a, b):
        return b if a == ONE else a
    if name == "mul" and a[0] == "select" and a[2] == ZERO and b[0] == "const":
        return ("select", a[1], ZERO, _simplified(("mul", a[3], b)))
    if name == "add" and a[0] == b[0] == "select" and a[1] == b[1] and a[3] == b[2] == ZERO:
        return ("select", a[1], a[2], b[3])
    return (name, *arguments)


def _plus_derivative(total: Expr, expr: Expr, slot: int, seed: Expr) -> Expr:
    local = derivative(expr, slot, ONE)
    return total if local is None else added(total, _simplified(("mul", seed, local)))


def _pull_back(op: Operator, slot: int) -> PullBack:
    softmax = softmax_of(op)
    by_value = _plus_derivative(TOTAL, op.expr, slot, ("mul", WEIGHT, GRAD))
    if softmax.dot:
        return PullBack(slot, _plus_derivative(by_value, softmax.score, slot, SLOPE), TOTAL)
    return PullBack(slot, by_value, _plus_derivative(TOTAL, softmax.score, slot, SLOPE))


@lru_cache(maxsize=1024)
def can_use_tangents(op: Operator, wanted: tuple[bool, ...]) -> bool:
    """Whether the only gradient by destination is that of a number in the score."""
    softmax, carried = softmax_of(op), _carried(op)
    served = [i for i, want in enumerate(wanted) if want and op.operands[i].side != "u"]
    is_in_score = carried in slots(softmax.score) and carried not in slots(op.expr)
    return served == [carried] and is_in_score and not softmax.dot


@lru_cache(maxsize=1024)
def lower(op: Operator, kind: str, wanted: tuple[bool, ...] = (), tangents: bool = False) -> Pass:
    """The pass of this kind, which computes those of the wanted gradients that it can."""
    softmax, carried = softmax_of(op), _carried(op)
    at = _BY_SOURCE if kind == "source" else _BY_DESTINATION
    inputs = tuple(
        Input(at[side], "head" if shape[1] == 1 else "full", dtype_name(dtype))
        for side, shape, dtype in op.operands
    )
    sides = [operand.side for operand in op.operands]
    served = [
        i for i, want in enumerate(wanted) if want and (sides[i] == "u") == (kind == "source")
    ]
    return Pass(
        kind,
        softmax.score,
        op.expr,
        inputs,
        max(slots(("add", softmax.score, op.expr), ("const",)), default=-1) + 1,
        softmax.dot,
        softmax.dropout > 0,
        dtype_name(op.dtype),
        dtype_name(op.real),
        carried,
        () if tangents else tuple(_pull_back(op, slot) for slot in served),
        _simplified(derivative(softmax.score, carried, ONE) or ZERO) if tangents else None,
        op.packing,
    )
