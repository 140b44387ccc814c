"""Decides which operator kernels are worth compiling, and bounds how many are kept.

Every way to run an operator on the CPU gives the same bits, so these decisions may depend on time.
"""

from __future__ import annotations

from collections import Counter, deque
from functools import lru_cache

from adaptive_gnn.backends.cpu.kernels import Variant, operator_module
from adaptive_gnn.device.host import compiler
from adaptive_gnn.device.host.compiler import Kernel
from cupy_kernels.computation import LEAVES, Computation, Expr
from cupy_kernels.definitions import TRANSCENDENTAL, steps

KERNELS_KEPT = 512
KERNELS_ON_TRUST, SHAPES_ON_TRUST = 24, 4
"""Compiled at first sight, in all and for one computation: about what a model needs."""
GENERAL_ON_TRUST, LITERALS_ON_TRUST = 128, 8
"""Likewise of the kernels for any shape, in all and for one computation whatever its numbers:
about what a program of many models needs in order to build no message."""
_SECONDS_PER_KERNEL = 0.03
_PATIENCE_FOR_ONE_SHAPE = 8
"""The kernel for any shape is nearly as fast, so one for a single shape is repaid slowly."""

_compiled: deque[Slot] = deque()
_trusted: Counter[Computation] = Counter()
_trusted_general: Counter[Computation] = Counter()


def _without_literals(expr: Expr) -> Expr:
    if expr[0] in LEAVES:
        return ("lit", 0) if expr[0] == "lit" else expr
    return (expr[0], *map(_without_literals, expr[1:]))


class Slot:
    """A variant's kernel, if it has one. Plans hold slots, so that they keep no kernel alive."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.kernel: Kernel | None = None
        self.seconds_without = 0.0
        """How long calls have run in a slower way."""
        functions = sum(step in TRANSCENDENTAL for step in steps(variant.computation.expr))
        self._price = _SECONDS_PER_KERNEL * (1 + functions)
        self._price *= 1 if variant.tile else _PATIENCE_FOR_ONE_SHAPE

    def compiled(self) -> Kernel:
        if (kernel := self.kernel) is not None:
            return kernel
        with compiler.lock:
            if self.kernel is None:
                while len(_compiled) >= KERNELS_KEPT:
                    oldest = _compiled.popleft()
                    oldest.kernel, oldest.seconds_without = None, 0.0
                self.kernel = compiler.compile_module(operator_module(self.variant))
                _compiled.append(self)
            return self.kernel

    def if_earned(self) -> Kernel | None:
        """The kernel, once doing without it has taken as long as compiling it is worth."""
        return self.compiled() if self.seconds_without >= self._price else self.kernel

    def compile_on_trust(self) -> None:
        if self.kernel is not None:
            return
        kind, counts, limits = (
            self.variant.computation,
            _trusted,
            (KERNELS_ON_TRUST, SHAPES_ON_TRUST),
        )
        if self.variant.tile:
            kind = kind._replace(expr=_without_literals(kind.expr))
            counts, limits = _trusted_general, (GENERAL_ON_TRUST, LITERALS_ON_TRUST)
        if counts.total() < limits[0] and counts[kind] < limits[1]:
            counts[kind] += 1
            self.compiled()


slot_of = lru_cache(maxsize=4 * KERNELS_KEPT)(Slot)
