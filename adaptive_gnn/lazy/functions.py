"""The PyTorch functions that a lazy tensor answers without computing its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from adaptive_gnn import devices
from adaptive_gnn.lazy import algebra, calls, cost
from adaptive_gnn.lazy.message import Message
from adaptive_gnn.lazy.settling import settled
from adaptive_gnn.lazy.tensor import HANDLERS, Lazy, defer, replace_lazy
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.conventions import setting_of
from adaptive_gnn.reporting import Unsupported


def _pending(value: Any) -> Message | None:
    return value.pending() if type(value) is Lazy else None


def _derived(message: Message | None, *origins: Any) -> Any:
    if message is None or cost.is_too_long(message):
        return NotImplemented
    for origin in origins:
        if type(origin) is Lazy and origin.cell.value is None:
            origin.cell.consumed = True
    return defer(message)


def _on_wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _factory(func: Any, like: Any, *args: Any, **kwargs: Any) -> Any:
    if type(like) is not Lazy:
        return NotImplemented
    return func(torch.empty(0, dtype=like.dtype, device=like.device), *args, **kwargs)


def _on_filled_wrapper(func: Any, *args: Any, **kwargs: Any) -> Any:
    """For what concerns the tensor itself, such as its gradient, and not a view of it."""
    name = (func.__self__ if func.__name__ in ("__get__", "__set__") else func).__name__

    def fill(lazy: Lazy) -> Tensor:
        lazy.values_for(name)
        return lazy

    replace_lazy((args, kwargs), fill)
    return func(*args, **kwargs)


def _observe_gradient(func: Any, *args: Any, **kwargs: Any) -> Any:
    def refuse_if_late(lazy: Lazy) -> Tensor:
        if lazy.cell.consumed and lazy.requires_grad:
            raise Unsupported(
                "the gradient of a message was asked for after the message had been fused; "
                "call retain_grad() on it before it is first used"
            )
        return lazy

    watched = {torch.autograd.grad: args[1:2], torch.autograd.backward: ()}.get(func, args[:1])
    replace_lazy((watched, kwargs.get("inputs")), refuse_if_late)
    return _on_filled_wrapper(func, *args, **kwargs)


def _assign_data(func: Any, target: Any, value: Any) -> Any:
    if type(target) is Lazy:
        raise Unsupported("cannot assign to the .data of a message; use copy_() or a new tensor")
    return NotImplemented


def _reshape(func: Any, *args: Any, **kwargs: Any) -> Any:
    message = _pending(args[0]) if args else None
    if message is None:
        return NotImplemented
    view = func(*args, **kwargs)
    cuts_gradient = args[0].requires_grad and not torch.is_grad_enabled()
    if type(view) is Lazy and view is not args[0] and not cuts_gradient:
        view.describe(algebra.reshaped(message, tuple(view.shape)))
    return view


def _sides(name: str, *operands: Any) -> list[Any] | None:
    """Each as a message if it is one; None if none is."""
    messages = [_pending(operand) for operand in operands]
    if not any(messages):
        return None
    pairs = zip(messages, operands, strict=True)
    return [m or (t.plain(name) if type(t) is Lazy else t) for m, t in pairs]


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
    return _derived(message, *args)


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
    return _derived(message, *step.operands)


def _clone(func: Any, *args: Any, **kwargs: Any) -> Any:
    return _derived(_pending(args[0]), *args) if len(args) == 1 and not kwargs else NotImplemented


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
    message = _pending(input)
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
    input.cell.consumed = True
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
        "size dim numel stride is_contiguous "
        "is_floating_point is_complex is_inference element_size get_device __len__",
        Tensor,
    )
    _register(_on_wrapper, "numel is_floating_point is_complex", torch)
    _register(_factory, "new_zeros new_ones new_empty new_full", Tensor)
    _register(
        _on_filled_wrapper,
        "grad_fn requires_grad_ detach_ squeeze_ unsqueeze_ t_ transpose_ swapaxes_ "
        "swapdims_ resize_ resize_as_ as_strided_ set_",
    )
    HANDLERS[Tensor.requires_grad.__set__] = _on_filled_wrapper  # type: ignore[attr-defined]
    HANDLERS[Tensor.data.__set__] = _assign_data  # type: ignore[attr-defined]
    _register(_observe_gradient, "retain_grad register_hook", Tensor)
    _register(_observe_gradient, "grad backward", torch.autograd)
    _register(_reshape, "view reshape view_as unsqueeze squeeze flatten unflatten")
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
