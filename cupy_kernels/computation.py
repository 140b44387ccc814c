"""What a kernel computes, free of shapes, devices and schedules."""

from __future__ import annotations

from typing import Any, NamedTuple

Expr = tuple[Any, ...]
"""A tree ``(name, *arguments)``.

Leaves: ``("load", i)`` is input ``i``, ``("const", i)`` is run-time constant ``i``,
``("lit", x)`` is a fixed number, and ``("picked", i)`` is true where integer input ``i`` holds the
id of the current edge. The inner nodes are the primitives that ``spelling.py`` lists, and the
functions that ``definitions.py`` builds from them. Among the former are the conditions gt, le and
eq; ``("select", condition, a, b)``; float16, bfloat16 and float32, which round to that type; and
pow, whose exponent is finite and reads no input. A bool input is loaded as 0 or 1.
"""

TOTAL: Expr = ("total",)
"""The reduction of a row's messages."""

LEAVES = frozenset({"load", "const", "lit", "picked"})
ITEM_BYTES = {
    "bool": 1,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int32": 4,
    "int64": 8,
}


def nodes(expr: Expr) -> list[Expr]:
    """The distinct subtrees of ``expr``, each after its arguments."""
    seen: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in seen:
            if node[0] not in LEAVES:
                for argument in node[1:]:
                    visit(argument)
            seen[node] = None

    visit(expr)
    return list(seen)


class Input(NamedTuple):
    """One contiguous input of a kernel whose features form a heads x depth grid."""

    at: str
    """What selects its row: ``row``, ``col``, an edge's ``third`` id, the ``edge`` itself, or
    ``all`` for a single shared row."""
    spread: str
    """What a row holds: the ``full`` grid, a value per ``head``, per ``depth``, or a ``scalar``."""
    dtype: str


class Computation(NamedTuple):
    """``out[row] = reduce(expr)`` over a row's edges, or ``out[edge] = expr``."""

    expr: Expr
    inputs: tuple[Input, ...]
    num_constants: int
    reduce: str
    """``sum``, ``mean``, ``max`` or ``min`` per row. Per edge ``none``, or a sum over the depth
    (``dot``), the ``heads`` or the whole ``grid``. Several reductions per row are joined by
    ``+``, with max and min first; ``squares`` is the mean of the squares."""
    ties: str
    """What max and min record beside the result: ``none``, the ``first`` edge that attains it,
    or the number of ways to ``share`` it, in which a result of zero counts once more."""
    out_dtype: str
    real: str
    """The type of all arithmetic: ``float32`` or ``float64``."""

    @property
    def per_edge(self) -> bool:
        return self.reduce in ("none", "dot", "heads", "grid")

    @property
    def reductions(self) -> list[str]:
        """Their results lie one after the other, and so do the ties of those that have any."""
        return self.reduce.split("+")

    def reads(self, at: str) -> bool:
        return any(operand.at == at for operand in self.inputs)

    @property
    def needs_edge_ids(self) -> bool:
        return (
            self.reads("edge")
            or self.ties == "first"
            or any(node[0] == "picked" for node in nodes(self.expr))
        )
