"""Building, rewriting and differentiating message expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import torch

from cupy_kernels.computation import LEAVES, Expr, nodes
from cupy_kernels.definitions import count_variants, read_name
from cupy_kernels.formulas import formula, substituted

ZERO: Expr = ("lit", 0.0)
ONE: Expr = ("lit", 1.0)

# PyTorch's formulas for the gradient that reaches each argument of ``y = name(x, a, b, c)``, where
# ``g`` is that of ``y``. Arguments without one are constants. A branch that is not taken must stay
# finite, or the next derivative would be NaN. ``g`` occurs once, or a chain would double in size
# at each step.
_GRADIENTS: dict[str, tuple[str | None, ...]] = {
    "add": ("g", "g"),
    "sub": ("g", "-g"),
    "mul": ("g * a", "g * x"),
    "div": ("g / a", "-g * (y / a)"),
    "select": (None, "g if x else 0", "0 if x else g"),
    "neg": ("-g",),
    "float16": ("g",),
    "bfloat16": ("g",),
    "float32": ("g",),
    "flat": ("g", "flat(0, g)"),
    "abs": ("flat(g * (1 if x > 0 else -1 if x < 0 else 0), x)",),
    "leaky_relu": ("flat(g * (1 if x > 0 else a), x)",),
    "reciprocal": ("-g * (y * y)",),
    "sqrt": ("g / (2 * y)",),
    "rsqrt": ("-0.5 * g * (y * y * y)",),
    "pow": ("0 if a == 0 else g * (a * pow(x, a - 1))",),
    "exp": ("g * y",),
    "expm1": ("g * (y + 1)",),
    "log": ("g / x",),
    "log1p": ("g / (x + 1)",),
    "sin": ("g * cos(x)",),
    "cos": ("g * -sin(x)",),
    "erf": ("ERF_SLOPE * exp(-(x * x)) * g",),
    "tanh": ("g * (1 - y * y)",),
    "sigmoid": ("g * (1 - y) * y",),
    "logsigmoid": ("g * sigmoid(-x)",),
    "silu": ("g * (s := sigmoid(x)) * (1 + x * (1 - s))",),
    "mish": ("g * ((t := tanh(softplus(x, 1, 40))) + x * sigmoid(x) * (1 - t * t))",),
    "gelu": ("g * (0.5 * (1 + erf(x * ROOT_HALF)) + x * (exp(-0.5 * x * x) * NORMAL_PEAK))",),
    "gelu_tanh": (
        "g * (0.5 * (1 + (t := tanh(ROOT_2_OVER_PI * (x + 0.044715 * ((s := x * x) * x)))))"
        " + 0.5 * x * (1 - t * t) * (ROOT_2_OVER_PI * (1 + 0.134145 * s)))",
    ),
    "softplus": (
        "g * (1 if (s := x * a) > b else (z := exp(0 if s > b else b if s >= b else s)) / (z + 1))",
    ),
}


def _of_the_larger(one: str, other: str) -> tuple[str, ...]:
    """A tie passes on nothing, all or half of the gradient, and NaN all or nothing."""
    halved = f"g * (0.5 if {one} == {other} else 1)"
    return (
        f"0 if {one} <= {other} else g",
        f"g if {one} > {other} else 0",
        f"0 if {one} < {other} else g",
        f"g if {one} >= {other} else 0",
        f"0 if {one} < {other} else {halved}",
        f"{halved} if {one} >= {other} else 0",
    )


_BETWEEN = (
    "0 if x <= a else 0 if x >= b else g",
    "(g if x < b else 0) if x > a else 0",
    "0 if x < a else 0 if x > b else g",
    "(g if x <= b else 0) if x >= a else 0",
)
# As _GRADIENTS, with the choices for each argument that differ at a kink or at NaN.
_GRADIENT_VARIANTS: dict[str, tuple[tuple[str, ...], ...]] = {
    "relu": (tuple(f"flat({text}, x)" for text in _of_the_larger("x", "0")),),
    "hardtanh": (tuple(f"flat({text}, x)" for text in _BETWEEN),),
    "elu": (
        (
            "g * (c * a * exp((x if x < 0 else 0) * c) if x <= 0 else b)",
            "g * (b if x > 0 else c * a * exp((0 if x >= 0 else x) * c))",
        ),
    ),
    **dict.fromkeys(("maximum", "clamp_min"), (_of_the_larger("x", "a"), _of_the_larger("a", "x"))),
    **dict.fromkeys(("minimum", "clamp_max"), (_of_the_larger("a", "x"), _of_the_larger("x", "a"))),
}


def load(slot: int) -> Expr:
    return ("load", slot)


def relu(x: Expr) -> Expr:
    return ("relu", x)


def leaky_relu(x: Expr, slope: Expr) -> Expr:
    return ("select", ("gt", x, ZERO), x, ("mul", x, slope))


def rounded(x: Expr, dtype: torch.dtype, real: torch.dtype = torch.float32) -> Expr:
    """``x`` as a tensor of that type holds it, where kernels compute in ``real``."""
    is_narrower = dtype.is_floating_point and dtype.itemsize < real.itemsize
    return (str(dtype).removeprefix("torch."), x) if is_narrower else x


def slots(expr: Expr, kinds: tuple[str, ...] = ("load", "picked")) -> list[int]:
    """The operands that ``expr`` reads, in ascending order."""
    return sorted({node[1] for node in nodes(expr) if node[0] in kinds})


def renumber(
    expr: Expr, operand: Callable[[int], int], constant: Callable[[int], int] = int
) -> Expr:
    if expr[0] in ("load", "picked"):
        return (expr[0], operand(expr[1]))
    if expr[0] == "const":
        return ("const", constant(expr[1]))
    if expr[0] == "lit":
        return expr
    return (expr[0], *(renumber(argument, operand, constant) for argument in expr[1:]))


@lru_cache(maxsize=1024)
def renumbered(expr: Expr, operands: tuple[int, ...], constants: tuple[int, ...]) -> Expr:
    """``expr`` with its operands and constants at these positions."""
    return renumber(expr, operands.__getitem__, constants.__getitem__)


def variants(expr: Expr, aspect: int) -> list[Expr]:
    """``expr`` with each choice for its value (0), or for an argument's gradient (1 or 2).

    All of its nodes make the same choice.
    """

    def count(name: str) -> int:
        counts = (count_variants(name), *map(len, _GRADIENT_VARIANTS.get(name, ())), 0, 0)
        return counts[aspect]

    def choosing(node: Expr, choice: int) -> Expr:
        if node[0] in LEAVES:
            return node
        name, choices = read_name(node[0])
        if choice < count(name):
            choices = (*choices[:aspect], choice, *choices[aspect + 1 :])
        label = ":".join([name, *map(str, choices)]) if any(choices) else name
        return (label, *[choosing(argument, choice) for argument in node[1:]])

    most = max(1, *(count(read_name(node[0])[0]) for node in nodes(expr)))
    return [choosing(expr, choice) for choice in range(most)]


def _formulas(label: str) -> Sequence[str | None]:
    name, choices = read_name(label)
    if name not in _GRADIENT_VARIANTS:
        return _GRADIENTS[name]
    return [texts[i] for texts, i in zip(_GRADIENT_VARIANTS[name], choices[1:], strict=False)]


def _seeds(expr: Expr, seed: Expr) -> list[tuple[Expr, Expr]]:
    """Each argument of a node with the gradient that reaches it."""
    name, *arguments = expr
    if read_name(name)[0] == "pow" and arguments[1][0] == "lit":  # so must the new exponent be
        x, (_, exponent) = arguments
        slope = ("mul", ("lit", exponent), (name, x, ("lit", exponent - 1)))
        return [(x, ("mul", seed, slope) if exponent else ("flat", ZERO, seed))]
    values = (seed, expr, *arguments)
    return [
        (argument, substituted(formula(text, "g y x a b c"), values))
        for argument, text in zip(arguments, _formulas(name), strict=False)
        if text
    ]


def derivative(expr: Expr, slot: int, seed: Expr) -> Expr | None:
    """``seed`` times the derivative of ``expr`` by an operand; None where that is always zero."""
    if expr[0] in LEAVES:
        return seed if expr == ("load", slot) else None
    total = None
    for argument, inner in _seeds(expr, seed):
        term = derivative(argument, slot, inner)
        if term is not None:
            total = term if total is None else ("add", total, term)
    return total
