"""Writes an expression as CUDA C++."""

from __future__ import annotations

from collections.abc import Callable

from cupy_kernels.computation import Expr, nodes

_NODES = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fma": "multiply_add({}, {}, {})",
    "neg": "-{}",
    "exp": "exponential({})",
    "sigmoid": "Real(1) / (Real(1) + exponential(-{}))",
    "gt": "{} > {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "select": "{} ? {} : {}",
    "total": "total",
    "float16": "Real(Half({}))",
    "bfloat16": "Real(BFloat({}))",
}
_LEAVES = {
    "const": "Real(args.constants[{}])",
    "lit": "Real({!r})",
    "picked": "in{}[i] == edge",
}


def statements(expr: Expr, load: Callable[[int], str] = "Real(in{}[i])".format) -> str:
    """The body of a function that returns ``expr``; ``load`` spells the value of an input."""
    names: dict[Expr, str] = {}
    lines = []
    for node in nodes(expr):
        if node[0] == "load":
            value = load(node[1])
        elif node[0] in _LEAVES:
            value = _LEAVES[node[0]].format(node[1])
        else:
            value = _NODES[node[0]].format(*(names[argument] for argument in node[1:]))
        names[node] = f"t{len(names)}"
        lines.append(f"const auto {names[node]} = {value};")
    return " ".join([*lines, f"return {names[expr]};"])


def must_repeat(expr: Expr) -> bool:
    """Whether it compares with, or subtracts, a maximum that another kernel has found."""
    return any(node[0] in ("eq", "exp") for node in nodes(expr))
