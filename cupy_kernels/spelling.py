"""Writes an expression as CUDA C++."""

from __future__ import annotations

from collections.abc import Callable

from cupy_kernels.computation import Expr, nodes
from cupy_kernels.definitions import evaluate

_NODES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fma": "multiply_add({}, {}, {})",
    "neg": "-{}",
    "exp": "exponential({})",
    "sigmoid": "Real(1) / (Real(1) + exponential(-{}))",
    **{
        name: name + "({})"
        for name in ("expm1", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos")
    },
    "abs": "fabs({})",
    "pow": "pow({}, {})",
    "gt": "{} > {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "select": "{} ? {} : {}",
    "total": "total",
    "float16": "Real(Half({}))",
    "bfloat16": "Real(BFloat({}))",
    "float32": "Real(float({}))",
}
_LEAVES = {
    "const": "Real(args.constants[{}])",
    "lit": "Real({!r})",
    "picked": "in{}[i] == edge",
}


def statements(expr: Expr, load: Callable[[int], str] = "Real(in{}[i])".format) -> str:
    """The body of a function that returns ``expr``; ``load`` spells the value of an input."""
    lines: list[str] = []

    def assign(value: str) -> str:
        name = f"t{len(lines)}"
        lines.append(f"const auto {name} = {value};")
        return name

    def leaf(node: Expr) -> str:
        return assign(load(node[1]) if node[0] == "load" else _LEAVES[node[0]].format(node[1]))

    result = evaluate(expr, leaf, lambda name, *values: assign(_NODES[name].format(*values)))
    return " ".join([*lines, f"return {result};"])


def must_repeat(expr: Expr) -> bool:
    """Whether it may compare with, or subtract, a maximum that another kernel has found."""
    return any(node[0] in ("eq", "exp") for node in nodes(expr))
