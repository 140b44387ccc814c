"""Algebra that makes an operator cheaper. It may change the rounding, but not the conditioning."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, Operator, accumulator
from adaptive_gnn.ir.reducers import MAX, SUM, Factor
from cupy_kernels.computation import TOTAL, Expr


class Folded(NamedTuple):
    """An operator whose reducer's factors and loops have become operands and a finish."""

    operator: Operator
    reads: tuple[int | Factor, ...]
    """For each operand, its position among the call's tensors, or the factor that it holds."""
    scale: Factor | None = None
    """What the call's first tensor is multiplied by beforehand."""

    def reading(self, source: int | Factor, operand: Operand) -> tuple[Folded, Expr]:
        """With that among its operands, and the expression that loads it."""
        op, pairs = self.operator, list(zip(self.reads, self.operator.operands, strict=True))
        if (source, operand) in pairs:
            return self, load(pairs.index((source, operand)))
        wider = op.but(operands=(*op.operands, operand))
        return Folded(wider, (*self.reads, source), self.scale), load(len(pairs))

    def times(self, expr: Expr, factor: Factor) -> tuple[Folded, Expr]:
        real = accumulator(self.operator.dtype)
        folded, value = self.reading(factor, Operand(factor.side, (), real))
        return folded, ("mul", expr, value)

    def with_total(self, total: Expr) -> Folded:
        def replaced(node: Expr) -> Expr:
            return total if node == TOTAL else (node[0], replaced(node[1]), node[2])

        return self._replace(operator=self.operator.but(finish=replaced(self.operator.finish)))


def _target_factor_leaves_the_sum(op: Operator, folded: Folded) -> Folded:
    """``sum(m * f[v])`` is ``sum(m) * f[v]``."""
    for factor in op.reduce.factors:
        if factor.side == op.target:
            folded, total = folded.times(TOTAL, factor)
            folded = folded.with_total(total)
    return folded


def _loops_join_the_finish(op: Operator, folded: Folded) -> Folded:
    """A loop on every node adds the node's own message, so the graph need hold none."""
    if not op.reduce.replaces_loops:
        return folded
    folded, own = folded.reading(0, op.operands[0]._replace(side=op.target))
    for factor in op.reduce.factors:
        if factor.side != op.target and factor != folded.scale:
            folded, own = folded.times(own, factor._replace(side=op.target))
    return folded.with_total(("add", TOTAL, own))


def _source_factor_joins_the_message(op: Operator, folded: Folded) -> Folded:
    """Unless it is applied to the nodes beforehand."""
    for factor in op.reduce.factors:
        if factor.side != op.target and factor != folded.scale:
            folded, expr = folded.times(folded.operator.expr, factor)
            folded = folded._replace(operator=folded.operator.but(expr=expr))
    return folded


_NORMALISATION = (
    _target_factor_leaves_the_sum,
    _loops_join_the_finish,
    _source_factor_joins_the_message,
)


@lru_cache(maxsize=1024)
def fold(op: Operator, scales_nodes: bool) -> Folded:
    """``op`` with a reducer that the kernels have. Its message is linear in its first operand."""
    reads = tuple(range(len(op.operands)))
    if op.reduce.is_average or not op.reduce.factors:
        return Folded(op, reads)
    gathered = [factor for factor in op.reduce.factors if factor.side != op.target]
    folded = Folded(op.but(reduce=SUM), reads, gathered[0] if scales_nodes else None)
    for rewrite in _NORMALISATION:
        folded = rewrite(op, folded)
    return folded


@lru_cache(maxsize=1024)
def passing_over_nan(op: Operator, num_constants: int) -> Operator:
    """A max or min in which NaN never wins. It reads the identity as one more constant."""
    identity = ("const", num_constants)
    beats = ("gt", op.expr, identity) if op.reduce is MAX else ("gt", identity, op.expr)
    return op.but(expr=("select", beats, op.expr, identity))


def may_reorder(x: Tensor, matrix: Tensor) -> bool:
    """Whether a linear map of ``x`` may change places with a sum, or merge with another map.

    Not in 16 bits, where the order decides what overflows, nor where every bit has to repeat.
    """
    return (
        x.dtype in (torch.float32, torch.float64)
        and x.dtype == matrix.dtype
        and not torch.is_autocast_enabled(x.device.type)
        and not torch.are_deterministic_algorithms_enabled()
    )
