"""The PyTorch functions that a program may call. None is random or changes its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_OPERATORS = "add sub mul neg lt le gt ge eq ne and_ or_ invert"
_OF_TORCH = """abs sqrt rsqrt square reciprocal exp expm1 log log1p sigmoid tanh relu clamp
    maximum minimum where"""


def _pow(base: Any, exponent: Any) -> Any:
    """``**``, also for the negative powers of integers that PyTorch refuses: ``count ** -1``."""
    is_negative = isinstance(exponent, int) and exponent < 0
    return base ** (float(exponent) if is_negative else exponent)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    if left.is_cuda and not left.is_floating_point():  # PyTorch has no such kernel
        return (left.cpu() @ right.cpu()).to(left.device)
    return left @ right


def _on_floats(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Takes integers such as a count, as ``sigmoid`` does. PyTorch has no kernel for them."""

    def promoting(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return function(input if input.is_floating_point() else input.float(), *args, **kwargs)

    return promoting


ROWWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{name: getattr(torch, name) for name in _OF_TORCH.split()},
    "pow": _pow,
    "matmul": _matmul,
    "div": operator.truediv,
    "leaky_relu": _on_floats(functional.leaky_relu),
    "softplus": _on_floats(functional.softplus),
    "float": lambda value: value.float(),
    "double": lambda value: value.double(),
    "long": lambda value: value.long(),
    "detach": lambda value: value.detach(),
    "dot": lambda left, right: (left * right).sum(-1),
    "copy": lambda value: value,
}
"""A row of the result depends on that row alone, so mini-batches can share a call."""

DENSE: dict[str, Callable[..., Any]] = {
    **ROWWISE,
    **{name: getattr(torch, name) for name in ("sum", "mean", "norm", "t")},
    "softmax": functional.softmax,
    "getitem": operator.getitem,
}
"""For constants and parameters that are not attached to a matrix."""


def call(function: Callable[..., Any], operands: list[Any], keywords: tuple[str, ...]) -> Tensor:
    """Calls ``function`` on the operands, of which ``keywords`` names the last."""
    split = len(operands) - len(keywords)
    result: Tensor = function(
        *operands[:split], **dict(zip(keywords, operands[split:], strict=True))
    )
    return result
