"""Tells ``torch.compile``, whose program runs in this process, from tracers that export one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from adaptive_gnn.device import availability

_F = TypeVar("_F", bound=Callable[..., Any])


def while_tracing(function: _F) -> _F:
    """``torch.compiler.assume_constant_result``, without the seconds that importing it takes.

    The compiler runs such a function for real, and takes the result as a constant.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@while_tracing
def _is_plain_compilation() -> bool:
    # Traced code cannot ask: PyTorch 2.11 answers is_exporting() with True under any compilation.
    return (
        hasattr(torch.Tag, "cudagraph_unsafe")
        and not torch.compiler.is_exporting()
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def takes_custom_ops() -> bool:
    """Whether the program that is being recorded may hold our operators."""
    return torch.compiler.is_dynamo_compiling() and _is_plain_compilation()


@while_tracing
def has_kernels(device_type: str) -> bool:
    reason = availability.obstacle(device_type)
    if reason and device_type == "cuda":
        availability.warn_once_of_missing_kernels()
    return reason is None
