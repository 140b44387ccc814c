"""The PyTorch functions that a lazy tensor answers without computing its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from adaptive_gnn.capture.lazy import algebra, calls, cost, shapes
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.capture.lazy.settling import settled
from adaptive_gnn.capture.lazy.tensor import HANDLERS, Lazy, defer, pending, plain, replace_lazy
from adaptive_gnn.device import devices
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.conventions import setting_of


def _derived(message: Message | None) -> Any:
    return NotImplemented if message is None or cost.is_too_long(message) else defer(message)


def _on_wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _factory(func: Any, like: Any, *args: Any, **kwargs: Any) -> Any:
    if type(like) is not Lazy:
        return NotImplemented
    return func(torch.empty(0, dtype=like.dtype, device=like.device), *args, **kwargs)


def _sides(name: str, *operands: Any) -> list[Any] | None:
    """Each as a message if it is one; None if none is."""
    messages = [pending(operand) for operand in operands]
    if not any(messages):
        return None
    pairs = zip(messages, operands, strict=True)
    return [m or plain(t, name) for m, t in pairs]


def _autocast(message: Message | None, func: Any, args: Any, kwargs: Any) -> Message | None:
    """CUDA autocast runs some functions in float32. A call on an empty tensor tells which."""
    if message is None or upcast_by_autocast(message) == message.dtype:
        return message
    empty = message.terms[0].tensor.new_empty(0, dtype=message.dtype)
    args, kwargs = replace_lazy((args, kwargs), lambda _: empty)
    return message._replace(dtype=func(*args, **kwargs).dtype)


def _binary(name: str, swap: bool, func: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 2:
        return NotImplemented
    sides = _sides(name, *(args[::-1] if swap else args))
    message = algebra.combined(name, *sides) if sides else None
    if swap and name == "div" and calls.is_number(args[1]):  # PyTorch takes a reciprocal
        message = _autocast(message, func, args, kwargs)
    return _derived(message)


def _function(func: Any, *args: Any, **kwargs: Any) -> Any:
    step = calls.read(func, args, kwargs)
    if step is None or (sides := _sides(func.__name__, *step.operands)) is None:
        return NotImplemented
    if not all(isinstance(operand, Tensor) for operand in step.operands):
        return NotImplemented
    like = sides[0] if type(sides[0]) is Message else sides[1]
    setting = setting_of(like.dtype, like.terms[0].tensor.device)
    found = settled(step, func, args, kwargs, setting)
    if found is None and not wants_gradient(step.operands):
        found = settled(step, func, args, kwargs, setting._replace(with_gradients=False))
    if found is None:
        return NotImplemented
    message = algebra.stepped(found, *sides)
    if not step.compares:
        message = _autocast(message, func, args, kwargs)
    return _derived(message)


def _clone(func: Any, *args: Any, **kwargs: Any) -> Any:
    return _derived(pending(args[0])) if len(args) == 1 and not kwargs else NotImplemented


def _dropout(
    func: Any, input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    return input if p == 0 or (not training and 0 <= p <= 1) else NotImplemented


def _to(func: Any, *args: Any, **kwargs: Any) -> Any:
    same = (args[0].dtype, args[0].device)
    if kwargs or not all(isinstance(a, torch.dtype | torch.device) and a in same for a in args[1:]):
        return NotImplemented
    return args[0]


def _sum(func: Any, input: Any, dim: Any = None, keepdim: bool = False, **others: Any) -> Any:
    message = pending(input)
    if (
        message is None
        or others
        or message.axis != 0
        or not message.features
        or message.features != message.visible_features
        or type(dim) is not int
        or dim not in (-1, len(message.features))
    ):
        return NotImplemented
    out = message.sum_last(upcast_by_autocast(message))
    return out if keepdim else out.squeeze(-1)


def upcast_by_autocast(message: Message) -> torch.dtype:
    """The dtype of a stock ``sum`` or ``exp``, which CUDA autocast runs in float32."""
    widens = message.dtype.itemsize == 2 and devices.is_under_autocast(message.terms[0].tensor)
    return torch.float32 if widens else message.dtype


def _register(handler: Callable[..., Any], names: str, *namespaces: Any) -> None:
    for namespace in namespaces or (Tensor, torch):
        for name in names.split():
            if (function := getattr(namespace, name, None)) is not None:
                HANDLERS[function if callable(function) else function.__get__] = handler


def register() -> None:
    _register(
        _on_wrapper,
        "shape dtype device ndim layout is_cuda is_cpu is_sparse is_nested is_meta is_leaf "
        "requires_grad grad retains_grad _version _base _backward_hooks output_nr "
        "size dim numel "
        "is_floating_point is_complex is_inference element_size get_device __len__",
        Tensor,
    )
    _register(_on_wrapper, "numel is_floating_point is_complex", torch)
    _register(_factory, "new_zeros new_ones new_empty new_full", Tensor)
    _register(shapes.layout, "stride is_contiguous", Tensor)
    _register(shapes.reshape, "view reshape view_as unsqueeze squeeze flatten unflatten")
    for name, spellings, reflected in (
        ("add", "add __add__", "__radd__"),
        ("sub", "sub subtract __sub__", "__rsub__"),
        ("mul", "mul multiply __mul__", "__rmul__"),
        ("div", "div divide true_divide __truediv__", "__rtruediv__"),
    ):
        _register(partial(_binary, name, False), spellings)
        _register(partial(_binary, name, True), reflected)
    HANDLERS.update(dict.fromkeys(calls.FUNCTIONS, _function))
    _register(_clone, "clone")
    _register(_dropout, "dropout", F)
    _register(_to, "to", Tensor)
    _register(_sum, "sum")
