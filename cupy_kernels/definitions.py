"""The nodes that stand for a formula over simpler ones, which every back end shares.

The formulas are those of PyTorch's CUDA kernels, so they overflow and give NaN where those do.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from cupy_kernels.computation import LEAVES, Expr, nodes
from cupy_kernels.formulas import formula

T = TypeVar("T")

# A branch that is not taken must stay finite, since its gradient is multiplied by zero.
_DEFINITIONS = {
    "reciprocal": "1 / x",
    "rsqrt": "1 / sqrt(x)",
    "silu": "x / (1 + exp(-x))",
    "mish": "x * tanh(log1p(exp(x)))",
    "gelu": "x * 0.5 * (1 + erf(x * ROOT_HALF))",
    "gelu_tanh": "0.5 * x * (1 + tanh(ROOT_2_OVER_PI * (x + 0.044715 * (x * x * x))))",
    "logsigmoid": "(x if x < 0 else 0) - log1p(exp(x if x < 0 else -x))",
    # a is beta, and b the threshold.
    "softplus": "x if (linear := x * a > b) else log1p(exp(0 if linear else x * a)) / a",
    # a scales the negative side, b the positive side, and c the input of the negative side.
    "elu": "x * b if x > 0 else expm1((0 if x > 0 else x) * c) * a",
    "leaky_relu": "x if x > 0 else x * a",
    # x, as a function of a whose slope is zero. Autograd tells that from not depending on a.
    "flat": "x",
}
_LARGER = (
    "x if x >= a else a if x < a else x + a",
    "x if x > a else a if x <= a else x + a",
    "x if x > a else a if x < a else x + a if x == 0 else x if x == a else x + a",
)
_SMALLER = (
    "x if x <= a else a if x > a else x + a",
    "x if x < a else a if x >= a else x + a",
    "x if x < a else a if x > a else -(-x - a) if x == 0 else x if x == a else x + a",
)
_VARIANTS = {
    "relu": ("0 if x <= 0 else x", "0 if x < 0 else x"),
    "hardtanh": ("a if x < a else b if x > b else x", "a if x <= a else b if x >= b else x"),
    **dict.fromkeys(("maximum", "clamp_min"), _LARGER),
    **dict.fromkeys(("minimum", "clamp_max"), _SMALLER),
}
"""Definitions that differ in which of 0.0 and -0.0 they give: the first, the second, or by sign."""
_POWERS = {
    -3.0: "(r := 1 / x) * r * r",
    -2.0: "1 / (x * x)",
    -1.0: "1 / x",
    -0.5: "1 / sqrt(x)",
    0.0: "1",
    0.5: "sqrt(x)",
    1.0: "x",
    2.0: "x * x",
    3.0: "x * x * x",
    4.0: "(s := x * x) * s",
}
FIXED_EXPONENTS = frozenset({*_POWERS, 1.5, 2.5})
"""These are written as a ``lit``, so that the power or a derivative needs no call of ``pow``."""
TRANSCENDENTAL = frozenset(
    {"pow", "exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos"}
)
"""The primitives that take many instructions."""


def read_name(name: str) -> tuple[str, tuple[int, ...]]:
    """A node's function, and its variant: of the value, and of two arguments' gradients.

    ``maximum:1:0:4`` names them. A bare ``maximum`` has the first of each.
    """
    function, *choices = name.split(":")
    return function, tuple(map(int, choices)) or (0, 0, 0)


def count_variants(function: str) -> int:
    """Of its value. The second of ``pow`` never takes a root, which differs at -0.0 and -inf."""
    return 2 if function == "pow" else len(_VARIANTS.get(function, ()))


def _definition(node: Expr) -> Expr | None:
    name, choices = read_name(node[0])
    if name == "pow":
        text = _POWERS.get(node[2][1]) if node[2][0] == "lit" and not choices[0] else None
    else:
        text = _VARIANTS[name][choices[0]] if name in _VARIANTS else _DEFINITIONS.get(name)
    return None if text is None else formula(text, "x a b c")


def evaluate(expr: Expr, leaf: Callable[[Expr], T], primitive: Callable[..., T]) -> T:
    """Calls ``leaf(node)`` and ``primitive(name, *values)``, once for a subtree that repeats."""

    def parameter(arguments: list[T], node: Expr) -> T:
        return arguments[int(node[1])] if node[0] == "load" else leaf(node)

    values: dict[Expr, T] = {}
    for node in nodes(expr):
        if node[0] in LEAVES:
            values[node] = leaf(node)
            continue
        arguments = [values[argument] for argument in node[1:]]
        if definition := _definition(node):
            values[node] = evaluate(definition, partial(parameter, arguments), primitive)
        else:
            values[node] = primitive(read_name(node[0])[0], *arguments)
    return values[expr]


def steps(expr: Expr) -> list[str]:
    """The names of the primitives that ``expr`` takes."""
    names: list[str] = []
    evaluate(expr, lambda _: None, lambda name, *_: names.append(name))
    return names
