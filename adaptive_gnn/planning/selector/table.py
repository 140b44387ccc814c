"""The features of up to 64 candidates, some given and some worked out from them by formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cupy_kernels.computation import Expr

COLUMNS = 64


class Term:
    """Part of a formula. A comparison serves only as the condition of :func:`where`."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def __add__(self, other: Term | float) -> Term:
        return _apply("add", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return _apply("sub", self, other)

    def __mul__(self, other: Term | float) -> Term:
        return _apply("mul", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return _apply("div", self, other)

    def __gt__(self, other: Term | float) -> Term:
        return _apply("gt", self, other)


def _apply(name: str, *terms: Term | float) -> Term:
    return Term((name, *(t.expr if isinstance(t, Term) else ("lit", float(t)) for t in terms)))


def where(condition: Term, yes: Term | float, no: Term | float) -> Term:
    return _apply("select", condition, yes, no)


def least(a: Term, b: Term | float) -> Term:
    return where(a > b, b, a)


def ceil(term: Term) -> Term:
    return _apply("ceil", term)


class Layout:
    """Names the rows of a table: ``layout[name]`` is a term, and ``define`` adds a formula."""

    def __init__(self, given: Sequence[str]) -> None:
        self.names, self.num_given = list(given), len(given)
        self.formulas: list[Expr] = []

    def __getitem__(self, name: str) -> Term:
        return Term(("load", self.names.index(name)))

    def define(self, name: str, term: Term) -> Term:
        self.names.append(name)
        self.formulas.append(term.expr)
        return self[name]


class Table:
    """A row for each feature and a column for each candidate. For one thread at a time."""

    def __init__(self, layout: Layout) -> None:
        from adaptive_gnn.device.host.compiler import compile_kernel
        from adaptive_gnn.planning.selector.walk import formula_module

        memory = np.ones((len(layout.names) + 1) * COLUMNS, dtype=np.float32)
        start = -memory.ctypes.data // 4 % COLUMNS  # no vector may straddle two cache lines
        self.values = memory[start : start - COLUMNS].reshape(-1, COLUMNS)
        self.address: int = self.values.ctypes.data
        variant = (COLUMNS, layout.num_given, tuple(layout.formulas))
        self._derive: Callable[[int, int, int], None] = compile_kernel(formula_module, variant)

    def derive(self, count: int) -> None:
        """Applies the formulas to the first ``count`` columns."""
        if not 0 < count <= COLUMNS:
            raise ValueError(f"a table holds 1 to {COLUMNS} candidates, got {count}")
        self._derive(self.address, 0, count)
