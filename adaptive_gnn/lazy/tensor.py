"""The tensor that stands for a message until something needs its values.

It is a full citizen of autograd, with a ``grad_fn`` that differentiates the whole expression, and
views of it are real views. So code that knows nothing of it, such as a custom autograd function or
TorchScript, gets right values and gradients: reading it only fills in the data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing

from adaptive_gnn import reporting
from adaptive_gnn.lazy.message import COPY, Message, graph_between
from adaptive_gnn.ops import autograd
from adaptive_gnn.ops.checkpointing import saved_tensor_hooks

_aten = torch.ops.aten
_RESHAPES = {
    _aten.view.default,
    _aten._unsafe_view.default,
    _aten.unsqueeze.default,
    _aten.squeeze.dim,
}

_no_transform = torch._C._DisableFuncTorch
_in_transform = torch._C._are_functorch_transforms_active
as_plain_subclass = torch._C.DisableTorchFunctionSubclass

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""``handler(func, *args, **kwargs)`` by PyTorch function. NotImplemented computes the values."""


class Cell:
    """What a lazy tensor shares with its views."""

    __slots__ = ("consumed", "hooks", "message", "value")

    def __init__(self, message: Message) -> None:
        self.message: Message | None = message
        self.value: Tensor | None = None
        self.hooks = saved_tensor_hooks(False)
        self.consumed = False
        """Whether a result was derived from the message, and so goes round the tensor."""

    def fill(self, reason: str | None) -> Tensor:
        """Without a ``reason`` the values are a result, so building them is no fallback."""
        if self.value is None:
            assert self.message is not None
            note = (self.message.layer, f"messages are built for {reason}")
            if reason is not None and self.message.width > 1:
                if self.message.strict:
                    reporting.fall_back(*note)
                else:
                    reporting.fallback_calls[note] += 1
            with torch.no_grad():
                self.value = self.message.evaluate()
            self.message = None
        return self.value


class Lazy(Tensor):
    cell: Cell
    view_message: Message | None
    """The cell's message in this tensor's shape, if it can be put that way."""
    own_grad_fn: Any
    data_view: Tensor | None

    @staticmethod
    def make(cell: Cell, shape: Any, dtype: torch.dtype, device: torch.device) -> Lazy:
        lazy = Tensor._make_wrapper_subclass(Lazy, shape, dtype=dtype, device=device)
        lazy.cell, lazy.view_message, lazy.data_view = cell, None, None
        return lazy

    def dim(self) -> int:
        """Every aggregation asks this, and ``__torch_function__`` is slow."""
        return super().dim() if self.view_message is None else len(self.view_message.shape)

    def describe(self, message: Message | None) -> Lazy:
        with as_plain_subclass():
            self.view_message, self.own_grad_fn = message, self.grad_fn
        return self

    def pending(self) -> Message | None:
        """The message, unless the values may have been edited or the gradient takes another way,
        as it does once a custom autograd function has returned this tensor.

        Nor inside a checkpoint that began after the gather: its second run would find the values.
        """
        if self.cell.value is not None or self.view_message is None or _in_transform():
            return None
        if self.cell.hooks != saved_tensor_hooks(False):
            return None
        with as_plain_subclass():
            return self.view_message if self.grad_fn is self.own_grad_fn else None

    def values_for(self, reason: str | None) -> Tensor:
        """The data, outside autograd."""
        if self.data_view is None:
            # The data belongs to the mode in which the tensor was made, not to that of its reader.
            with as_plain_subclass(), torch.inference_mode(self.is_inference()), _no_transform():
                value = self.cell.fill(reason)
                self.data_view, self.view_message = value.view(self.shape), None
        return self.data_view

    def plain(self, reason: str | None) -> Tensor:
        """A plain tensor that autograd knows as a view of this one."""
        self.values_for(reason)
        with as_plain_subclass(), _no_transform():
            alias: Tensor = _aten.alias.default(self)
        return alias

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(cls.__torch_function__)(func, types, args, kwargs)
        kwargs = kwargs or {}
        handler = HANDLERS.get(func)
        if handler is not None:
            with as_plain_subclass():
                result = handler(func, *args, **kwargs)
            if result is not NotImplemented:
                return result
        reason = getattr(func, "__name__", "a function")
        if reason == "__set__":  # autograd sets attributes while it holds the tensor's lock
            with as_plain_subclass():
                return func(*args)
        reason = func.__self__.__name__ if reason == "__get__" else reason.strip("_")
        args, kwargs = replace_lazy((args, kwargs), lambda lazy: lazy.plain(reason))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(cls.__torch_dispatch__)(func, types, args, kwargs)
        kwargs = kwargs or {}
        first = args[0] if args else None
        if func in _RESHAPES and type(first) is Lazy and first.cell.value is None:
            with as_plain_subclass():
                shape = func(torch.empty(first.shape, device="meta"), *args[1:], **kwargs).shape
                return Lazy.make(first.cell, shape, first.dtype, first.device)
        reason = func.overloadpacket.__name__
        plain_args, plain_kwargs = replace_lazy((args, kwargs), lambda t: t.values_for(reason))
        result = func(*plain_args, **plain_kwargs)
        if type(first) is Lazy and torch.Tag.inplace_view in func.tags:
            with as_plain_subclass():
                return return_and_correct_aliasing(func, args, kwargs, result)
        return result


def replace_lazy(value: Any, replace: Callable[[Lazy], Tensor]) -> Any:
    if type(value) is Lazy:
        return replace(value)
    if type(value) is dict:
        return {key: replace_lazy(item, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [replace_lazy(item, replace) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return items if isinstance(value, list) else tuple(items)
    return value


def _wrap(message: Message) -> Lazy:
    return Lazy.make(Cell(message), message.shape, message.dtype, message.terms[0].tensor.device)


class Deferred(torch.autograd.Function):
    """Its backward runs only if the values were read; a fused result has its own node."""

    @staticmethod
    def forward(ctx: Any, message: Message, *tensors: Tensor) -> Tensor:
        op = message.operator(message.ends[-1])
        ctx.call = (op, message.ends, message.axis, message.constants)
        if message.expr is not COPY:
            ctx.save_for_backward(*autograd.operands_to_save(op.gradients(torch.int32), tensors))
        return _wrap(message)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, ends, axis, constants = ctx.call
        graph = graph_between(ends[0] if len(ends) == 2 else None, ends[-1])
        grad = grads[0].movedim(axis, 0).reshape(graph.num_edges, *op.shape)
        available = (*(ctx.saved_tensors or (None,)), grad)
        return None, *autograd.run_gradients(
            op,
            op.gradients(torch.int32),
            ctx.needs_input_grad[1:],
            graph,
            available,
            constants,
            None,
        )


_deferred = autograd.direct_apply(Deferred)


def defer(message: Message) -> Tensor:
    tensors = [term.tensor for term in message.terms]
    if autograd.wants_gradient(tensors):
        with as_plain_subclass():
            lazy: Lazy = _deferred(message, *tensors)
        return lazy.describe(message)
    if any(tensor.requires_grad for tensor in tensors):
        detached = tuple(t._replace(tensor=t.tensor.detach()) for t in message.terms)
        message = message._replace(terms=detached)
    return _wrap(message).describe(message)
