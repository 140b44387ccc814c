"""The tensor that stands for a message until something needs its values.

It answers the short list of functions in ``HANDLERS``. Anything else, in Python or in native code,
first turns it into a plain ``Tensor``: the same object, with memory and the same ``grad_fn``.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from inspect import getattr_static
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import backward, compiling, disguise
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.device import scope
from adaptive_gnn.device.mode import saved_tensor_hooks
from adaptive_gnn.ops import autograd

_no_transform = torch._C._DisableFuncTorch
_in_transform = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_set_trace = torch._C._set_tracing_state  # type: ignore[attr-defined]
_is_tracing = torch._C._is_tracing
_in_mode = torch._C._is_torch_function_mode_enabled
_is_compiling = torch.compiler.is_dynamo_compiling
_alias_outside_views = torch.ops.aten._unsafe_view.default
as_plain_subclass = torch._C.DisableTorchFunctionSubclass

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""``handler(func, *args, **kwargs)`` by PyTorch function. NotImplemented computes the values."""

_STATE = "_adaptive_gnn_lazy"
"""The attribute that holds a lazy tensor's cell and message, and the tensor that it views."""


@contextmanager
def _unrecorded() -> Iterator[None]:
    """To a tracer or a mode that began after the gather, the values were there all along."""
    trace = torch._C._get_tracing_state()
    _set_trace(None)
    try:
        with (
            _disable_current_modes() if _dispatch_modes() and not scope.current() else nullcontext()
        ):
            yield
    finally:
        _set_trace(trace)


class Cell:
    """What a lazy tensor shares with its views."""

    __slots__ = ("exposure", "hooks", "is_at_work", "lock", "members", "message", "modes")

    def __init__(self) -> None:
        self.message: Message
        self.members: list[weakref.ref[Tensor]] = []
        self.hooks, self.modes = saved_tensor_hooks(False), _dispatch_modes()
        self.exposure = backward.Exposure()
        self.lock = threading.RLock()
        self.is_at_work = False
        """Whether the lock's holder is in an operator on a placeholder, which a mode may see."""

    @contextmanager
    def at_work(self) -> Iterator[None]:
        self.is_at_work = True
        try:
            yield
        finally:
            self.is_at_work = False

    def admit(self, tensor: Tensor, message: Message, lineage: Any, base: Any = None) -> Tensor:
        """Makes a placeholder lazy. It has a ``lineage`` if it needs an origin."""
        if lineage is not None:
            handle = _alias_outside_views(tensor, message.shape)
            origin = backward.Origin(handle, lineage, backward.Outline.of(message))
            message = message.reading(message.terms, origin)
        tensor.__dict__[_STATE] = (self, message, base)
        self.members.append(weakref.ref(tensor))
        disguise.set_class(tensor, Lazy)
        return tensor

    def fill(self, reason: str | None) -> None:
        """Builds the values. Without a ``reason`` they are a result, and that is no fallback."""
        with self.lock, as_plain_subclass(), _no_transform():
            members = [tensor for member in self.members if (tensor := member()) is not None]
            if self.is_at_work or not members:
                return
            if reason is not None and self.message.width > 1:
                note = (self.message.layer, f"messages are built for {reason}")
                if self.message.strict:
                    reporting.fall_back(*note)
                else:
                    reporting.fallback_calls[note] += 1
            # The data belongs to the mode in which the tensor was made, not to that of its reader.
            with (
                torch.inference_mode(Tensor.is_inference(members[0])),
                torch.no_grad(),
                self.at_work(),
                _unrecorded(),
            ):
                values = self.message.evaluate()
                self.exposure.happened = True
                for tensor in members:
                    _set_data(tensor, values.view(Tensor.size(tensor)))
                    del tensor.__dict__[_STATE]
                    disguise.set_class(tensor, Tensor)
            self.members = []


_set_data = Tensor.data.__set__  # type: ignore[attr-defined]


def pending(value: Any) -> Message | None:
    """The message of a lazy tensor, where it may be fused.

    Not inside a checkpoint that began after the gather: its second run would find the values.
    """
    state = value.__dict__.get(_STATE) if type(value) is Lazy else None
    if state is None or _in_transform() or state[0].hooks != saved_tensor_hooks(False):
        return None
    if forward_ad._current_level >= 0 or _is_tracing() or state[0].modes != _dispatch_modes():
        return None  # these must see each operator
    message: Message = state[1]
    return message


def plain(value: Any, reason: str | None) -> Any:
    """``value`` itself, which is lazy no longer."""
    if type(value) is Lazy and (state := value.__dict__.get(_STATE)):
        if compiling.is_compiler_looking():
            reason = "a compiled function"
            compiling.meet(Lazy, lambda argument: plain(argument, reason))
        state[0].fill(reason)
    return value


def replace_lazy(value: Any, replace: Callable[[Lazy], Any]) -> Any:
    if type(value) is Lazy:
        return replace(value)
    if type(value) is dict:
        return {key: replace_lazy(item, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [replace_lazy(item, replace) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return items if isinstance(value, list) else tuple(items)
    return value


def _call(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_compiling():  # which has made the arguments plain by looking at them
        return func(*args, **kwargs)
    handler = HANDLERS.get(func)
    if handler is not None and not compiling.is_compiler_looking():
        with as_plain_subclass():
            result = handler(func, *args, **kwargs)
        if result is not NotImplemented:
            return result
    name = getattr(func, "__name__", "a function")
    if name in ("__get__", "__set__"):
        name = getattr(func.__self__, "__name__", "a property")
    found: list[Lazy] = []
    replace_lazy((args, kwargs), found.append)
    for lazy in found:
        plain(lazy, name.strip("_"))
    if found and Lazy not in map(type, found):
        return func(*args, **kwargs)
    # Its cell is at work; or it is in some other container, where native code will find it.
    with as_plain_subclass():
        return func(*args, **kwargs)


class Lazy(Tensor, disguise.WithAttributes, metaclass=disguise.Hiding):
    """Inherits nothing from ``Tensor``: see :mod:`disguise`. Each method asks ``HANDLERS``."""

    pending, plain = pending, plain
    __hash__ = object.__hash__
    __array_priority__ = Tensor.__array_priority__
    __torch_dispatch__ = Tensor.__torch_dispatch__

    @staticmethod
    def make(cell: Cell, shape: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
        """The placeholder that ``cell`` is to admit."""
        return backward.placeholder(shape, dtype, device)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if _is_compiling():
            return disguise.Unveiled
        asker = sys._getframe().f_back
        if asker and disguise.asks_only_for_the_type(asker) and not compiling.is_compiler_looking():
            return Tensor
        plain(self, "code that reads their memory")
        return disguise.Unveiled

    def __getattr__(self, name: str) -> Any:
        """For what somebody has added to ``Tensor``."""
        if not hasattr(Tensor, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return getattr(plain(self, name.strip("_")), name)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return _call(func, args, kwargs or {})


def _method(func: Any) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        if _in_mode() and func in HANDLERS:  # a mode sees the call first, and passes it on
            return func(*args, **kwargs)
        return _call(func, args, kwargs)

    return method


_NOT_FORWARDED = {"__dict__", "__weakref__", "__new__", "__init__", "__init_subclass__", "__dir__"}
_NOT_FORWARDED |= {"__getattribute__", "__setattr__", "__delattr__", "__subclasshook__"}


def _forward_attributes() -> None:
    """Not every method of PyTorch's looks for ``__torch_function__``, so none is left to."""
    for name in set(dir(Tensor)) - _NOT_FORWARDED - set(vars(Lazy)):
        member = getattr_static(Tensor, name)
        if hasattr(member, "__set__"):
            get, assign, delete = map(_method, (member.__get__, member.__set__, member.__delete__))
            setattr(Lazy, name, property(get, assign, delete))
        elif callable(member) and not isinstance(member, staticmethod):
            setattr(Lazy, name, _method(member))


_forward_attributes()
Lazy.hide_ancestor()
_IS_TOLD_OF_READERS = disguise.works()


def defer(message: Message) -> Tensor:
    """A lazy tensor with this value."""
    if not _IS_TOLD_OF_READERS:
        reporting.fall_back(message.layer, "this PyTorch would read lazy messages unseen")
        return message.evaluate()
    cell, tensors = Cell(), [term.tensor for term in message.terms]
    if autograd.wants_gradient(tensors):
        tensor, message, ancestors = backward.node_for(message, lambda *a: Lazy.make(cell, *a))
        if message.step or message.origin:
            message = message.reading(message.terms)
        cell.message = message
        return cell.admit(
            tensor, message, (*ancestors, cell.exposure) if message.is_shown else None
        )
    if message.origin or message.step or any(tensor.requires_grad for tensor in tensors):
        detached = [t._replace(tensor=t.tensor.detach()) for t in message.terms]
        message = message.reading(tuple(detached))
    cell.message = message
    tensor = Lazy.make(cell, message.shape, message.dtype, tensors[0].device)
    return cell.admit(tensor, message, None)


def view_of(lazy: Lazy, message: Message) -> Tensor:
    """A view with the shape of ``message``. Once either has values, they share them."""
    if state := lazy.__dict__.get(_STATE):
        cell: Cell = state[0]
        with cell.lock, cell.at_work():
            if type(lazy) is Lazy:  # or another thread has just read it
                origin = state[1].origin
                view = Tensor.view(lazy, message.shape)
                return cell.admit(view, message, origin and origin.lineage, lazy)
    return lazy.view(message.shape)
