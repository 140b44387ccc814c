"""Emits LLVM vector code for message expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from adaptive_gnn.device.host.elementary import Elementary, Value, splat
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import evaluate

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
BYTE = ir.IntType(8)
TYPES = {"bool": BYTE, "int32": I32, "int64": I64, "float32": F32, "float64": F64}

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_PAIRWISE = (0, 2, 8, 10, 4, 6, 12, 14)
"""The order in which one AVX instruction adds the neighbours in two registers."""
_COMPARISONS = {"gt": ">", "le": "<=", "eq": "=="}


def begin_kernel() -> tuple[Emitter, Value, Value, Value]:
    """Starts a module with ``void kernel(int64 *words, int64 begin, int64 end)``."""
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [I64] * 3), "kernel")
    words, begin, end = function.args
    return Emitter(function.append_basic_block()), words, begin, end


class Emitter(Elementary):
    """An IR builder with loops, vector memory access and expressions."""

    @contextmanager
    def loop(self, begin: Value, end: Value, step: int = 1) -> Iterator[Value]:
        before = self.block
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        counter = self.phi(I64)
        counter.add_incoming(begin, before)
        self.cbranch(self.icmp_signed("<", counter, end), body, after)
        self.position_at_end(body)
        yield counter
        counter.add_incoming(self.add(counter, I64(step)), self.block)
        self.branch(test)
        self.position_at_end(after)

    def variable(self, initial: Value) -> Value:
        with self.goto_entry_block():
            slot = self.alloca(initial.type)
        self.store(initial, slot)
        return slot

    def address(self, base: Value, kind: Any, position: Value) -> Value:
        """``base`` is an integer; ``position`` counts scalars of ``kind``."""
        scalar = getattr(kind, "element", kind)
        element = self.gep(self.inttoptr(base, scalar.as_pointer()), [position])
        return self.bitcast(element, kind.as_pointer())

    def read(self, base: Value, kind: Any, position: Value) -> Value:
        align = 1 if getattr(kind, "element", kind) == BYTE else 4
        return self.load(self.address(base, kind, position), align=align)

    def write(self, base: Value, position: Value, value: Value) -> None:
        self.store(value, self.address(base, value.type, position), align=4)

    def pick(self, vector: Value, lanes: list[int]) -> Value:
        return self.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(lanes))

    def repeat(self, scalar: Value, count: int) -> Value:
        single = self.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
        return self.pick(single, [0] * count)

    def prefetch(self, address: Value) -> None:
        arguments = (self.bitcast(address, BYTE.as_pointer()), I32(0), I32(3), I32(1))
        self.call(self.declare("llvm.prefetch.p0", ir.VoidType(), arguments), arguments)

    def sum_runs(self, vector: Value, length: int) -> Value:
        """The sum of each run of ``length`` lanes, a power of two, by halving all runs at once."""
        runs = vector.type.count // length
        owners = [lane // length for lane in range(vector.type.count)]
        while length > 1:
            if length in (4, 8) and len(owners) % 16 == 0:
                left = [block + lane for block in range(0, len(owners), 16) for lane in _PAIRWISE]
                right = [lane + 1 for lane in left]
            else:
                lanes = [
                    [i for i, owner in enumerate(owners) if owner == run] for run in range(runs)
                ]
                left = [lane for run in lanes for lane in run[: length // 2]]
                right = [lane for run in lanes for lane in run[length // 2 :]]
            vector = self.fadd(self.pick(vector, left), self.pick(vector, right))
            owners, length = [owners[lane] for lane in left], length // 2
        return vector

    def evaluate(self, expr: Expr, kind: Any, leaf: Callable[[str, int], Value]) -> Value:
        """``expr`` as a vector of ``kind``; ``leaf`` supplies inputs and run-time constants."""

        def given(node: Expr) -> Value:
            return splat(kind, node[1]) if node[0] == "lit" else leaf(*node)

        def primitive(name: str, *arguments: Value) -> Value:
            if name in _COMPARISONS:
                return self.fcmp_ordered(_COMPARISONS[name], *arguments)
            if name in ("float16", "bfloat16", "float32") and kind.element == F64:
                single = self.fptrunc(arguments[0], ir.VectorType(F32, kind.count))
                return self.fpext(getattr(self, name)(single), kind)
            return getattr(self, _ARITHMETIC.get(name) or name)(*arguments)

        return evaluate(expr, given, primitive)

    def _drop_bits(self, x: Value, count: int) -> Value:
        """Rounds away the low bits of float32 values, ties to even."""
        integers = ir.VectorType(I32, x.type.count)
        bits = self.bitcast(x, integers)
        odd = self.and_(self.lshr(bits, splat(integers, count)), splat(integers, 1))
        bits = self.add(self.add(bits, odd), splat(integers, 2 ** (count - 1) - 1))
        rounded = self.bitcast(self.and_(bits, splat(integers, -(2**count))), x.type)
        return self.select(self.fcmp_unordered("!=", x, x), x, rounded)

    def float32(self, x: Value) -> Value:
        return x

    def bfloat16(self, x: Value) -> Value:
        return self._drop_bits(x, 16)

    def float16(self, x: Value) -> Value:
        """Rounds to half precision in software, because not every CPU can."""
        kind = x.type
        size = self.abs(x)
        # Floats next to 0.5 are spaced as float16's subnormals are.
        tiny = self.fsub(self.fadd(size, splat(kind, 0.5)), splat(kind, 0.5))
        is_tiny = self.fcmp_ordered("<", size, splat(kind, 2.0**-14))
        size = self.select(is_tiny, tiny, self._drop_bits(size, 13))
        overflows = self.fcmp_ordered(">", size, splat(kind, 65504.0))
        size = self.select(overflows, splat(kind, math.inf), size)
        return self.copysign(size, x)
