"""Reads a call of one of PyTorch's element-wise functions, in eager and in compiled code.

Each reader has the signature of its function, and gives None for what no expression matches.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from adaptive_gnn.ir import expression
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import FIXED_EXPONENTS

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


class Step(NamedTuple):
    build: Callable[..., Expr]
    """Takes an expression for each operand, and then one for each constant."""
    operands: tuple[Any, ...]
    constants: tuple[float, ...] = ()
    compares: bool = False
    """Its gradient jumps where two arguments are equal, so they must be rounded as in PyTorch."""
    rounds_constants: bool = False

    def constants_for(self, dtype: torch.dtype) -> tuple[float, ...] | None:
        """Its numbers in this type; None if that cannot hold one, for which PyTorch may raise."""
        if any(torch.finfo(dtype).max < abs(c) < math.inf for c in self.constants):
            return None
        if not self.rounds_constants:
            return self.constants
        return tuple([math.copysign(_rounded(c, dtype), c) for c in self.constants])


@lru_cache(maxsize=256)
def _rounded(number: float, dtype: torch.dtype) -> float:
    """Without a tensor, which a compiler would trace."""
    if dtype == torch.float64:
        return number
    (number,) = struct.unpack("f", struct.pack("f", number))
    if dtype == torch.float16:
        (number,) = struct.unpack("e", struct.pack("e", number))
    elif dtype == torch.bfloat16 and math.isfinite(number):
        unit = 2.0 ** (max(math.frexp(number)[1], -125) - 8)
        number = round(number / unit) * unit
    return number


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _node(name: str, *arguments: Expr) -> Expr:
    return (name, *arguments)


def _step(build: Any, input: Any, *numbers: Any, **traits: bool) -> Step | None:
    """``build`` may be the name of a node."""
    if not all(is_number(number) and not math.isnan(number) for number in numbers):
        return None
    build = partial(_node, build) if isinstance(build, str) else build
    return Step(build, (input,), tuple(map(float, numbers)), **traits)


def _unary(build: Any, input: Any) -> Step | None:
    return _step(build, input)


def _activation(build: Any, input: Any, inplace: bool = False) -> Step | None:
    return None if inplace else _step(build, input)


def _leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Step | None:
    return None if inplace else _step("leaky_relu", input, negative_slope)


def _gelu(input: Any, *, approximate: str = "none") -> Step | None:
    name = {"none": "gelu", "tanh": "gelu_tanh"}.get(approximate)
    return _step(name, input) if name else None


def _softplus(input: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Step | None:
    return _step("softplus", input, beta, threshold)


def _elu(input: Any, alpha: Any = 1.0, inplace: bool = False) -> Step | None:
    return None if inplace else _step("elu", input, alpha, 1, 1)


def _selu(input: Any, inplace: bool = False) -> Step | None:
    return None if inplace else _step("elu", input, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1)


def _celu(input: Any, alpha: Any = 1.0, inplace: bool = False) -> Step | None:
    if inplace or not is_number(alpha) or alpha == 0:
        return None
    return _step("elu", input, alpha, 1, 1 / alpha)


def _hardtanh(
    input: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False
) -> Step | None:
    step = _step("hardtanh", input, min_val, max_val, compares=True)
    return step if step and not inplace and min_val <= max_val else None


def _relu6(input: Any, inplace: bool = False) -> Step | None:
    return _hardtanh(input, 0, 6, inplace)


def _pow(input: Any, exponent: Any) -> Step | None:
    if not is_number(exponent) or exponent == 0 or not math.isfinite(exponent):
        return None
    if exponent in FIXED_EXPONENTS:
        return _step(lambda x: ("pow", x, ("lit", float(exponent))), input)
    return _step("pow", input, exponent)


def _extreme(name: str, input: Any, other: Any) -> Step | None:
    if is_number(other):
        return None
    return Step(partial(_node, name), (input, other), compares=True)


def _clamp(input: Any, min: Any = None, max: Any = None) -> Step | None:
    def between(x: Expr, lowest: Expr, highest: Expr) -> Expr:
        return ("clamp_max", ("clamp_min", x, lowest), highest)

    if min is not None and max is not None:
        return _step(between, input, min, max, compares=True, rounds_constants=True)
    name, bound = ("clamp_max", max) if min is None else ("clamp_min", min)
    if is_number(bound):
        return _step(name, input, bound, compares=True, rounds_constants=True)
    return None if bound is None else _extreme(name, input, bound)


_PLAIN = "neg abs exp expm1 log log1p sqrt rsqrt reciprocal sigmoid tanh sin cos erf"
METHODS: dict[str, Callable[..., Step | None]] = {
    **{name: partial(_unary, name) for name in _PLAIN.split()},
    "negative": partial(_unary, "neg"),
    "absolute": partial(_unary, "abs"),
    "relu": partial(_unary, expression.relu),
    "pow": _pow,
    "square": lambda input: _pow(input, 2),
    **dict.fromkeys(("clamp", "clip"), _clamp),
    "clamp_min": lambda input, min: _clamp(input, min=min),
    "clamp_max": lambda input, max: _clamp(input, max=max),
    **dict.fromkeys(("maximum", "max"), partial(_extreme, "maximum")),
    **dict.fromkeys(("minimum", "min"), partial(_extreme, "minimum")),
}
"""By the name of a method of ``Tensor``."""

FUNCTIONS: dict[Any, Callable[..., Step | None]] = {
    **{getattr(torch, name): reader for name, reader in METHODS.items()},
    **{getattr(torch.Tensor, name): reader for name, reader in METHODS.items()},
    **{getattr(torch.Tensor, f"__{name}__"): METHODS[name] for name in ("neg", "abs", "pow")},
    **{getattr(operator, name): METHODS[name] for name in ("neg", "abs", "pow")},
    abs: METHODS["abs"],
    F.sigmoid: METHODS["sigmoid"],
    F.tanh: METHODS["tanh"],
    F.relu: partial(_activation, expression.relu),
    F.silu: partial(_activation, "silu"),
    F.mish: partial(_activation, "mish"),
    F.logsigmoid: partial(_unary, "logsigmoid"),
    F.leaky_relu: _leaky_relu,
    F.gelu: _gelu,
    F.softplus: _softplus,
    F.elu: _elu,
    F.selu: _selu,
    F.celu: _celu,
    F.hardtanh: _hardtanh,
    F.relu6: _relu6,
}


def read(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
    """``function`` may be the name of a method."""
    reader = METHODS.get(function) or FUNCTIONS.get(function)
    try:
        return reader(*args, **kwargs) if reader else None
    except (TypeError, OverflowError):  # such as ``out=``, or ``max`` along a dimension
        return None
