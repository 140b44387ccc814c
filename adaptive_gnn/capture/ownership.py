"""Whose code a function or module runs, and whether anybody watches its calls."""

from __future__ import annotations

from typing import Any

from torch.nn.modules import module as modules


def home(function: Any) -> str:
    """The module that defines a function, even one that ``functools.wraps`` has renamed."""
    name: str = function.__globals__.get("__name__", "") if hasattr(function, "__globals__") else ""
    return name


def has_module_hooks(module: Any) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
    )


def runs_own(instance: Any, kind: type, method: str) -> bool:
    """Whether it is exactly a ``kind``, and that method is the one which the class came with."""
    is_exact = type(instance) is kind and method not in vars(instance)
    return is_exact and home(getattr(kind, method)) == kind.__module__
