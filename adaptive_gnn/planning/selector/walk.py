"""The machine code that walks a forest. In Python or NumPy, a decision takes several times longer.

Each tree is walked once for all candidates: a split hands each child a bit mask of those that
reach it. All trees share a queue, so that the CPU overlaps their steps and has no jump to guess.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from adaptive_gnn.device.host.emitter import F32, I64, Emitter, Value, begin_kernel, splat
from cupy_kernels.computation import Expr

_LANES = 8
"""Wider vectors slow some CPUs down for longer than the walk takes."""
_VECTOR, _BITS = ir.VectorType(F32, _LANES), ir.IntType(_LANES)


class _Queue:
    """Of two words each: a node and its candidates."""

    def __init__(self, emit: Emitter, words: Value) -> None:
        self._emit, self._words = emit, words
        self._head, self._tail = emit.variable(I64(0)), emit.variable(I64(0))

    def push_if(self, condition: Value, *entry: Value) -> None:
        emit, tail = self._emit, self._emit.load(self._tail)
        for i, word in enumerate(entry):
            emit.write(self._words, emit.add(tail, I64(i)), word)
        emit.store(emit.add(tail, emit.select(condition, I64(2), I64(0))), self._tail)

    @contextmanager
    def drain(self) -> Iterator[list[Value]]:
        emit = self._emit
        test, body, after = (emit.append_basic_block() for _ in range(3))
        emit.branch(test)
        emit.position_at_end(test)
        head = emit.load(self._head)
        emit.cbranch(emit.icmp_signed("<", head, emit.load(self._tail)), body, after)
        emit.position_at_end(body)
        emit.store(emit.add(head, I64(2)), self._head)
        yield [emit.read(self._words, I64, emit.add(head, I64(i))) for i in range(2)]
        emit.branch(test)
        emit.position_at_end(after)


def walk_module(columns: int) -> ir.Module:
    """``kernel(words, table, candidates)`` scores the columns of a table that a bit mask names."""
    emit, words, table, candidates = begin_kernel()
    arguments = [emit.read(words, I64, I64(i)) for i in range(10)]
    count, scores, roots, features, thresholds, lefts, rights, values = arguments[:8]
    splits, leaves = (_Queue(emit, address) for address in arguments[8:])
    starts = range(0, columns, _LANES)

    def reach(node: Value, bits: Value) -> None:
        has_any, is_leaf = emit.icmp_signed("!=", bits, I64(0)), emit.icmp_signed("<", node, I64(0))
        splits.push_if(emit.and_(has_any, emit.not_(is_leaf)), node, bits)
        leaves.push_if(emit.and_(has_any, is_leaf), emit.not_(node), bits)

    with emit.loop(I64(0), count) as tree:
        reach(emit.read(roots, I64, tree), candidates)
    with splits.drain() as (node, bits):
        row = emit.mul(emit.read(features, I64, node), I64(columns))
        threshold, left = emit.repeat(emit.read(thresholds, F32, node), _LANES), I64(0)
        for start in starts:
            x = emit.read(table, _VECTOR, emit.add(row, I64(start)))
            low = emit.bitcast(emit.fcmp_ordered("<=", x, threshold), _BITS)
            left = emit.or_(left, emit.shl(emit.zext(low, I64), I64(start)))
        reach(emit.read(lefts, I64, node), emit.and_(bits, left))
        reach(emit.read(rights, I64, node), emit.and_(bits, emit.not_(left)))

    zero = splat(_VECTOR, 0)
    totals = {start: emit.variable(zero) for start in starts}
    with leaves.drain() as (leaf, bits):
        value = emit.repeat(emit.read(values, F32, leaf), _LANES)
        for start, total in totals.items():
            byte = emit.trunc(emit.lshr(bits, I64(start)), _BITS)
            chosen = emit.bitcast(byte, ir.VectorType(ir.IntType(1), _LANES))
            emit.store(emit.fadd(emit.load(total), emit.select(chosen, value, zero)), total)
    for start, total in totals.items():
        emit.write(scores, I64(start), emit.load(total))
    emit.ret_void()
    return emit.module


def formula_module(variant: tuple[int, int, tuple[Expr, ...]]) -> ir.Module:
    """``kernel(table, 0, count)`` fills the rows from ``first`` on, each from earlier rows."""
    columns, first, formulas = variant
    emit, table, begin, end = begin_kernel()
    with emit.loop(begin, end, _LANES) as start:

        def load(_: str, row: int) -> Value:
            return emit.read(table, _VECTOR, emit.add(start, I64(row * columns)))

        for row, formula in enumerate(formulas, first):
            value = emit.evaluate(formula, _VECTOR, load)
            emit.write(table, emit.add(start, I64(row * columns)), value)
    emit.ret_void()
    return emit.module
