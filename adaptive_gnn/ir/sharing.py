"""Lets the gradients of one operator read each other's results."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

from adaptive_gnn.ir.expression import load, renumber
from adaptive_gnn.ir.operator import COPY, Operand, Operator, Part
from cupy_kernels.computation import LEAVES, Expr, nodes
from cupy_kernels.definitions import TRANSCENDENTAL, steps


class Step(NamedTuple):
    """Gives the gradient of an operand."""

    slot: int
    operator: Operator | None
    """None if the gradient is the one tensor that it reads."""
    reads: tuple[int, ...]
    """Positions among the given tensors, or from the end among the gradients that follow them."""


def _cost(op: Operator) -> tuple[int, int]:
    """Slow functions, and bytes per edge. Those of nodes count half, as a cache holds some."""
    weights = {op.target: 0, "g": 0, "e": 2}
    size = sum(weights.get(o.side, 1) * prod(o.shape) * o.dtype.itemsize for o in op.operands)
    return sum(name in TRANSCENDENTAL for name in steps(op.expr)), size


def _holds_its_messages(op: Operator) -> bool:
    return op.target == "e" and prod(op.out_shape) == prod(op.shape)


def _is_copy(op: Operator) -> bool:
    result = Operand("e", op.out_shape, op.dtype)
    return op.expr == COPY and _holds_its_messages(op) and op.operands == (result,)


def _reusing(part: Part, stored: dict[int, Part]) -> Part:
    """``part``, reading the tensor at each of these positions in place of its expression."""
    operands = dict(zip(part.reads, part.operator.operands, strict=True))
    known: dict[Expr, Expr] = {}
    for position, (source, reads) in stored.items():
        operands[position] = Operand("e", source.out_shape, source.dtype)
        expr = renumber(source.expr, reads.__getitem__)
        known.setdefault(expr, load(position))
        if expr[0] == "neg":
            known.setdefault(expr[1], ("neg", load(position)))

    def replaced(node: Expr) -> Expr:
        return known.get(node) or (
            node if node[0] in LEAVES else (node[0], *map(replaced, node[1:]))
        )

    positions = list(operands)
    expr = renumber(replaced(renumber(part.operator.expr, part.reads.__getitem__)), positions.index)
    op, reads = part.operator.but(operands=tuple(operands.values())).part(expr)
    is_cheaper = _cost(op) < _cost(part.operator)
    return Part(op, tuple([positions[i] for i in reads])) if is_cheaper else part


def _in_order(
    op: Operator, parts: dict[int, Part], may_widen: bool, may_pass_on: bool
) -> tuple[Step, ...]:
    """``may_widen`` lets a gradient read one that has been rounded as the result of ``op`` is."""
    count, ordered = len(op.operands), []
    stored: dict[int, Part] = {}
    done: dict[Part, int] = {}
    for slot, part in parts.items():
        dtype = op.operands[slot].dtype
        precise = {
            position: source
            for position, source in stored.items()
            if (held := source.operator.dtype) == dtype
            or held.itemsize > dtype.itemsize
            or (may_widen and held == op.dtype)
        }
        cheaper = _reusing(part, precise)
        if part in done:
            ordered.append(Step(slot, None, (done[part],)))
        elif may_pass_on and _is_copy(part.operator):
            ordered.append(Step(slot, None, part.reads))
        else:
            ordered.append(Step(slot, *cheaper))
            done[part] = slot - count
            if _holds_its_messages(part.operator):
                stored[slot - count] = part
    return tuple(ordered)


@lru_cache(maxsize=4096)
def shared(
    op: Operator, gradients: tuple[Part | None, ...], wanted: tuple[bool, ...], may_pass_on: bool
) -> tuple[Step, ...]:
    """The wanted gradients. ``may_pass_on`` allows a given tensor to be one of them."""

    def rank(item: tuple[int, Part]) -> tuple[bool, int, int]:
        own = item[1].operator
        return not _holds_its_messages(own), -own.dtype.itemsize, len(nodes(own.expr))

    pairs = enumerate(zip(gradients, wanted, strict=True))
    parts = dict(sorted([(slot, part) for slot, (part, want) in pairs if want and part], key=rank))
    exact, widened = (_in_order(op, parts, may_widen, may_pass_on) for may_widen in (False, True))
    # Wide tables cancel each other's large terms, so all of them sum the rounded values or none.
    wide = [s for s in widened if op.operands[s.slot].dtype.itemsize > op.dtype.itemsize]
    return widened if all(min(step.reads) < 0 for step in wide) else exact
