"""Elementary functions as LLVM vector code, since libm takes one number at a time.

Each is within a few units in the last place, for float32 and float64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

Value = Any
"""An LLVM value."""

_LOG_2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")
_LARGEST_REDUCED_ANGLE = 1e6


class _Format(NamedTuple):
    bits: int
    mantissa: int
    bias: int
    exp_range: tuple[float, float]
    """Beyond it, ``exp`` is zero or infinite."""
    erf_limit: float
    """Beyond it, ``erf`` rounds to 1."""
    exp_terms: int
    log_terms: int
    sin_terms: int
    erf_terms: int


_SINGLE = _Format(32, 23, 127, (-104.0, 89.0), 4.0, 8, 5, 7, 13)
_DOUBLE = _Format(64, 52, 1023, (-746.0, 710.0), 6.0, 14, 11, 12, 32)


def splat(kind: Any, number: float) -> Value:
    """A constant vector."""
    return ir.Constant(kind, [number] * kind.count)


def _format(x: Value) -> _Format:
    return _DOUBLE if x.type.element == ir.DoubleType() else _SINGLE


def _pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """They add up to ``number``. All but the last are short, so their multiples are exact."""
    scales = [2 ** (bits * (i + 1)) for i in range(count - 1)]
    pieces: list[float] = []
    for scale in scales:
        pieces.append(round(number * scale) / scale)
        number -= Fraction(pieces[-1])
    return [*pieces, float(number)]


@cache
def _erf_polynomial(form: _Format) -> list[float]:
    """``-log(erfc(x)) / x`` by powers of ``2 * x / erf_limit - 1``."""

    def exact(u: float) -> float:
        x = (u + 1) * form.erf_limit / 2
        return -(math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x

    points = np.polynomial.chebyshev.chebpts1(8 * form.erf_terms)
    values, degree = np.array([exact(u) for u in points]), form.erf_terms - 1
    series = np.polynomial.chebyshev.chebfit(points, values, degree)
    residue = values - np.polynomial.chebyshev.chebval(points, series)
    series += np.polynomial.chebyshev.chebfit(points, residue, degree)
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly(series)]


class Elementary(ir.IRBuilder):
    """An IR builder with a method for each function."""

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        kind = arguments[-1].type
        name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        return self.call(self.declare(name, kind, arguments), arguments)

    def declare(self, name: str, result: Any, arguments: tuple[Value, ...]) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.module.globals.get(name) or ir.Function(self.module, signature, name)

    def _is(self, x: Value, comparison: str, number: float) -> Value:
        return self.fcmp_ordered(comparison, x, splat(x.type, number))

    def _plus(self, x: Value, number: float) -> Value:
        return self.fadd(x, splat(x.type, number))

    def _times(self, x: Value, number: float) -> Value:
        return self.fmul(x, splat(x.type, number))

    def _bits(self, x: Value) -> Value:
        return self.bitcast(x, ir.VectorType(ir.IntType(_format(x).bits), x.type.count))

    def _limited(self, x: Value, lowest: float, highest: float) -> Value:
        """NaN stays."""
        x = self.select(self._is(x, "<", lowest), splat(x.type, lowest), x)
        return self.select(self._is(x, ">", highest), splat(x.type, highest), x)

    def _polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """By Estrin's scheme, whose steps need not wait for one another as Horner's do."""
        terms = [splat(x.type, coefficient) for coefficient in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            sums = [self.intrinsic("fmuladd", high, x, low) for low, high in pairs]
            terms, x = sums + terms[2 * len(sums) :], self.fmul(x, x)
        return terms[0]

    def _nearest(self, x: Value) -> tuple[Value, Value]:
        """As a float and as an integer. Adding a large number leaves that in the low bits."""
        magic = splat(x.type, 1.5 * 2 ** _format(x).mantissa)
        biased = self.fadd(x, magic)
        return self.fsub(biased, magic), self.sub(self._bits(biased), self._bits(magic))

    def _less_multiple(self, x: Value, n: Value, pieces: Sequence[float]) -> Value:
        for piece in pieces:
            x = self.intrinsic("fmuladd", n, splat(x.type, -piece), x)
        return x

    def _split_exp(self, x: Value) -> tuple[Value, Value, Value]:
        """``q, a, b`` with ``exp(x) = (q + 1) * a * b``. One power of two might overflow."""
        form = _format(x)
        x = self._limited(x, *form.exp_range)
        n, exponent = self._nearest(self._times(x, 1 / math.log(2)))
        r = self._less_multiple(x, n, _pieces(_LOG_2, form.mantissa - 14, 2))
        return self._split_scaled_exp(r, exponent)

    def _split_scaled_exp(self, r: Value, exponent: Value) -> tuple[Value, Value, Value]:
        """The same for ``exp(r) * 2**exponent``, where ``abs(r)`` is at most about 0.35."""
        form = _format(r)
        series = self._polynomial(r, [1 / math.factorial(i) for i in range(1, form.exp_terms)])
        integers = exponent.type
        half = self.ashr(exponent, splat(integers, 1))
        a, b = (
            self.shl(self.add(part, splat(integers, form.bias)), splat(integers, form.mantissa))
            for part in (half, self.sub(exponent, half))
        )
        return self.fmul(series, r), self.bitcast(a, r.type), self.bitcast(b, r.type)

    def _product(self, q: Value, a: Value, b: Value) -> Value:
        return self.fmul(self.fmul(self._plus(q, 1.0), a), b)

    def exp(self, x: Value) -> Value:
        return self._product(*self._split_exp(x))

    def _small_expm1(self, x: Value) -> Value:
        """For ``x`` up to 40."""
        q, a, b = self._split_exp(self._limited(x, -40.0, 40.0))
        scale = self.fmul(a, b)
        return self.intrinsic("fmuladd", q, scale, self._plus(scale, -1.0))

    def expm1(self, x: Value) -> Value:
        q, a, b = self._split_exp(self._limited(x, -40.0, math.inf))
        scale = self.fmul(a, b)
        small = self.intrinsic("fmuladd", q, scale, self._plus(scale, -1.0))
        return self.copysign(self.select(self._is(x, ">", 40.0), self._product(q, a, b), small), x)

    def sigmoid(self, x: Value) -> Value:
        return self.fdiv(splat(x.type, 1.0), self._plus(self.exp(self.fneg(x)), 1.0))

    def tanh(self, x: Value) -> Value:
        e = self._small_expm1(self._times(self.abs(x), 2.0))
        return self.copysign(self.fdiv(e, self._plus(e, 2.0)), x)

    def erf(self, x: Value) -> Value:
        form = _format(x)
        size = self._limited(self.abs(x), 0.0, form.erf_limit)
        u = self._plus(self._times(size, 2 / form.erf_limit), -1.0)
        exponent = self.fneg(self.fmul(size, self._polynomial(u, _erf_polynomial(form))))
        return self.copysign(self._small_expm1(exponent), x)

    def _split_log(self, x: Value) -> tuple[Value, Value]:
        """``n, log(m)`` for ``x = 2**n * m``, with ``m`` so near 1 that atanh's series is short."""
        form, kind = _format(x), x.type
        is_subnormal = self._is(x, "<", 2.0 ** (1 - form.bias))
        bits = self._bits(self.select(is_subnormal, self._times(x, 2.0**form.mantissa), x))
        shift = splat(bits.type, form.mantissa)
        exponent = self.ashr(self.sub(bits, self._bits(splat(kind, math.sqrt(0.5)))), shift)
        m = self.bitcast(self.sub(bits, self.shl(exponent, shift)), kind)
        narrow = self.trunc(exponent, ir.VectorType(ir.IntType(32), kind.count))
        n = self.sitofp(narrow, kind)
        n = self.select(is_subnormal, self._plus(n, -float(form.mantissa)), n)
        s = self.fdiv(self._plus(m, -1.0), self._plus(m, 1.0))
        series = self._polynomial(self.fmul(s, s), [2 / (2 * i + 1) for i in range(form.log_terms)])
        return n, self.fmul(s, series)

    def log(self, x: Value) -> Value:
        kind, (n, rest) = x.type, self._split_log(x)
        result = self.intrinsic("fmuladd", n, splat(kind, math.log(2)), rest)
        result = self.select(self._is(x, "<", math.inf), result, x)
        result = self.select(self._is(x, "<", 0.0), splat(kind, math.nan), result)
        return self.select(self._is(x, "==", 0.0), splat(kind, -math.inf), result)

    def log1p(self, x: Value) -> Value:
        """The last factor makes up for the rounding of ``1 + x``."""
        whole = self._plus(x, 1.0)
        result = self.fmul(self.log(whole), self.fdiv(x, self._plus(whole, -1.0)))
        is_kept = self.or_(self._is(whole, "==", 1.0), self._is(x, "==", math.inf))
        return self.select(is_kept, x, result)

    def pow(self, x: Value, c: Value) -> Value:
        """For a finite ``c``. The error grows with ``c``, but not with the logarithm of ``x``."""
        kind, base, c = x.type, self.abs(x), self._limited(c, -(2.0**70), 2.0**70)
        n, rest = self._split_log(base)
        high, rest = self.fmul(c, n), self.fmul(c, self._times(rest, 1 / math.log(2)))
        low = self.intrinsic("fma", c, n, self.fneg(high))
        limits = [limit / math.log(2) for limit in _format(x).exp_range]
        whole, exponent = self._nearest(self._limited(self.fadd(high, rest), *limits))
        fraction = self._limited(self.fadd(self.fadd(self.fsub(high, whole), rest), low), -0.6, 0.6)
        size = self._product(*self._split_scaled_exp(self._times(fraction, math.log(2)), exponent))
        is_regular = self.and_(self._is(base, ">", 0.0), self._is(base, "<", math.inf))
        limit = self.select(self._is(c, ">", 0.0), base, self.fdiv(splat(kind, 1.0), base))
        size = self.select(is_regular, size, limit)

        half = self._times(c, 0.5)
        is_whole, is_even = (self.fcmp_ordered("==", self.ceil(n), n) for n in (c, half))
        real = self.select(self.xor(is_whole, is_even), self.copysign(size, x), size)
        is_negative = self.and_(self._is(x, "<", 0.0), self._is(x, ">", -math.inf))
        result = self.select(
            self.and_(is_negative, self.not_(is_whole)), splat(kind, math.nan), real
        )
        return self.select(self._is(c, "==", 0.0), splat(kind, 1.0), result)

    def _sine(self, name: str, x: Value, phase: float) -> Value:
        """``sin(x + phase * pi)``. Huge angles are left to libm's function of that ``name``."""
        kind, wide = x.type, ir.VectorType(ir.DoubleType(), x.type.count)
        angle = self.fpext(x, wide)
        n, turns = self._nearest(self._plus(self._times(angle, 1 / math.pi), phase))
        r = self._less_multiple(angle, self._plus(n, -phase), _pieces(_PI, 30, 3))
        r = self.fptrunc(r, kind)
        terms = [(-1) ** i / math.factorial(2 * i + 1) for i in range(_format(x).sin_terms)]
        value = self.fmul(r, self._polynomial(self.fmul(r, r), terms))
        is_odd = self.trunc(turns, ir.VectorType(ir.IntType(1), kind.count))
        value = self.select(is_odd, self.fneg(value), value)

        is_huge, before = self._is(self.abs(x), ">", _LARGEST_REDUCED_ANGLE), self.block
        lanes = self.bitcast(is_huge, ir.IntType(kind.count))
        with self.if_then(self.icmp_unsigned("!=", lanes, lanes.type(0)), likely=False):
            mended, branch = self.select(is_huge, self.intrinsic(name, x), value), self.block
        result = self.phi(kind)
        result.add_incoming(value, before)
        result.add_incoming(mended, branch)
        return result

    def sin(self, x: Value) -> Value:
        return self._sine("sin", x, 0.0)

    def cos(self, x: Value) -> Value:
        return self._sine("cos", x, 0.5)

    def sqrt(self, x: Value) -> Value:
        return self.intrinsic("sqrt", x)

    def abs(self, x: Value) -> Value:
        return self.intrinsic("fabs", x)

    def ceil(self, x: Value) -> Value:
        return self.intrinsic("ceil", x)

    def copysign(self, size: Value, sign: Value) -> Value:
        return self.intrinsic("copysign", size, sign)
