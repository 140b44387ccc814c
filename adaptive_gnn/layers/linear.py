"""The linear maps of a layer, whose modules are called unless nobody could tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from adaptive_gnn.capture.ownership import has_module_hooks, home
from adaptive_gnn.device import mode
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ops.columns import linear

Affine = tuple[Tensor, Tensor | None]
"""A matrix of outputs x inputs, and a bias."""

_own_forward: dict[type, Any] = {}


def register(kind: Any) -> None:
    """Declares a class whose ``forward`` is ``linear(x, weight, bias)``, or a sequence."""
    if home(kind.forward) == kind.__module__:
        _own_forward[kind] = kind.forward


register(torch.nn.Linear)
register(torch.nn.Sequential)


def is_linear(module: Any) -> bool:
    """Whether it is of a class that :func:`affine_of` can read, now or once it is initialised."""
    kind = type(module)
    return kind is torch.nn.LazyLinear or (kind in _own_forward and kind is not torch.nn.Sequential)


def _is_plain(module: Any) -> bool:
    """Whether calling a registered module would run its own ``forward`` and no more."""
    kind = type(module)
    return (
        kind in _own_forward
        and kind.forward is _own_forward[kind]
        and "forward" not in module.__dict__
        and not has_module_hooks(module)
    )


def _initialise(module: Any, x: Tensor) -> None:
    """Unless another hook could change the input first. A ``LazyLinear`` becomes a ``Linear``."""
    if len(module._forward_pre_hooks) == 1 and not modules._global_forward_pre_hooks:
        (hook,) = module._forward_pre_hooks.values()
        hook(module, (x,))


def _is_ordinary(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided


def affine_of(module: Any, x: Tensor) -> Affine | None:
    """Of a plain linear module that fits ``x``.

    A lazy one is initialised, as its call would do: a checkpoint needs one route on both its runs.
    """
    kind = type(module)
    is_lazy = kind is torch.nn.LazyLinear or (kind in _own_forward and "_hook" in module.__dict__)
    if is_lazy and not mode.is_compiling():
        _initialise(module, x)
    if not _is_plain(module) or len(parameters := module._parameters) != 2:
        return None
    weight, bias = parameters.get("weight"), parameters.get("bias", False)
    if not _is_ordinary(weight) or weight.dim() != 2 or x.dim() != 2:
        return None
    outputs, inputs = weight.shape
    if inputs != x.shape[1] or outputs == 0:
        return None
    if bias is None or (_is_ordinary(bias) and bias.shape == (outputs,)):
        return weight, bias
    return None


def product(module: Any, x: Tensor) -> Any:
    """``module(x)``"""
    affine = affine_of(module, x)
    return module(x) if affine is None else linear(x, affine[0], affine[1])


def stages_of(net: Any) -> list[Any]:
    is_sequence = type(net) is torch.nn.Sequential and _is_plain(net) and len(net._modules) > 0
    return list(net._modules.values()) if is_sequence else [net]


def through(stages: Sequence[Any], x: Any) -> Any:
    for stage in stages:
        is_product = is_linear(stage) and type(x) is Tensor and not x.is_nested
        x = product(stage, x) if is_product else stage(x)
    return x
