"""The tensor that stands for a message until something needs its values.

It answers the short list of functions in ``HANDLERS``. Anything else, in Python or in native code,
first turns it into a plain ``Tensor``: the same object, with memory and the same ``grad_fn``.
"""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from inspect import getattr_static
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import backward, compiling, disguise
from adaptive_gnn.capture.lazy.cell import (
    STATE,
    Cell,
    State,
    alias_outside_views,
    as_plain_subclass,
    with_origin,
)
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.ir.operator import FLOATS
from adaptive_gnn.ops import autograd

if TYPE_CHECKING:
    from adaptive_gnn.capture.lazy.compounds import Value

_in_mode = torch._C._is_torch_function_mode_enabled
_asks_subclasses = torch._C._is_torch_function_enabled
_is_compiling = torch.compiler.is_dynamo_compiling

HANDLERS: dict[Any, Callable[..., Any]] = {}
"""``handler(func, *args, **kwargs)`` by PyTorch function. NotImplemented computes the values."""
DESCRIPTIONS = frozenset(
    [
        "shape",
        "dtype",
        "device",
        "ndim",
        "layout",
        "is_cuda",
        "is_cpu",
        "is_sparse",
        "is_nested",
        "is_meta",
        "is_leaf",
        "requires_grad",
        "grad",
        "retains_grad",
        "_version",
        "_base",
        "_backward_hooks",
        "output_nr",
        "size",
        "dim",
        "numel",
        "is_floating_point",
        "is_complex",
        "is_inference",
        "element_size",
        "get_device",
        "__len__",
    ]
)
"""The members of ``Tensor`` that a placeholder answers itself."""


class _Handling(threading.local):
    call = 0
    """The number of the outermost handler's call that this thread is in, if it is in any."""


_handling, _numbers = _Handling(), itertools.count(1)


def is_tensor(value: Any) -> bool:
    return type(value) is Lazy or isinstance(value, Tensor)


def state_of(tensor: Any) -> State | None:
    return tensor.__dict__.get(STATE) if type(tensor) is Lazy else None


def held(tensor: Any) -> Value | None:
    """The value of a lazy tensor, where it may be fused."""
    state: State | None = tensor.__dict__.get(STATE) if type(tensor) is Lazy else None
    if state is None:
        return None
    if (cell := state[0]).approved != (number := _handling.call):
        if not cell.is_fusable():
            return None
        cell.approved = number or -1
    return state[1]


def is_stored(tensor: Any) -> bool:
    return (state := state_of(tensor)) is not None and state.cell.value is None


def _stored(tensor: Any, reason: str | None) -> Any:
    if state := state_of(tensor):
        state.cell.store(reason)
    return held(tensor)


def pending(tensor: Any) -> Value | None:
    """As :func:`held`, for a reduction over the edges."""
    value = held(tensor)
    if value is None or not value.dtype.is_floating_point:
        return None
    return value if value.is_reducible else _stored(tensor, None)


def elementwise(tensor: Any, reason: str | None) -> Message | None:
    """As :func:`held`, as a single expression."""
    value = held(tensor)
    if value is None or not value.dtype.is_floating_point:
        return None
    return value if isinstance(value, Message) else value.flattened() or _stored(tensor, reason)


def contents(tensor: Any, reason: str | None = None) -> Any:
    """A plain tensor with the values and the gradient of one that may be lazy, and stays so.

    It is only for code of ours, which neither edits it nor lets it out.
    """
    if held(tensor) is None or (message := _stored(tensor, reason)) is None:
        return plain(tensor, reason)
    rows = message.terms[0].tensor
    return rows.movedim(0, message.axis) if message.axis else rows


def plain(value: Any, reason: str | None) -> Any:
    """``value`` itself, which is lazy no longer."""
    if type(value) is Lazy and (state := value.__dict__.get(STATE)):
        if compiling.is_compiler_looking():
            reason = "a compiled function"
            compiling.meet(Lazy, lambda argument: plain(argument, reason))
        state.cell.fill(reason)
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
    if handler is not None and ((outer := _handling.call) or not compiling.is_compiler_looking()):
        _handling.call = outer or next(_numbers)
        try:
            with as_plain_subclass():
                result = handler(func, *args, **kwargs)
        finally:
            _handling.call = outer
        if result is not NotImplemented:
            return result
    name = getattr(func, "__name__", "a function")
    if name in ("__get__", "__set__"):
        name = getattr(func.__self__, "__name__", "a property")
    found: list[Lazy] = []
    replace_lazy((args, kwargs), found.append)
    # The second run of a checkpoint finds these plain, and must take the route of the first.
    unfusable = [lazy for lazy in found if held(lazy) is None]
    for lazy in unfusable:
        plain(lazy, name.strip("_"))
    if handler and 0 < len(unfusable) < len(found) and Lazy not in map(type, unfusable):
        return _call(func, args, kwargs)
    for lazy in found:
        plain(lazy, name.strip("_"))
    if found and Lazy not in map(type, found):
        return func(*args, **kwargs)
    # Its cell is at work; or it is in some other container, where native code will find it.
    with as_plain_subclass():
        return func(*args, **kwargs)


def call(func: Any, *args: Any) -> Any:
    """For a handler, in which PyTorch's own functions would not look for lazy arguments."""
    return _call(func, args, {}) if Lazy in map(type, args) else func(*args)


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
        if (state := self.__dict__.get(STATE)) and state[0].worker == threading.get_ident():
            return Tensor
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
        # A mode sees the call first. It passes it back to us only while subclasses are asked.
        if _in_mode() and func in HANDLERS and _asks_subclasses():
            return func(*args, **kwargs)
        return _call(func, args, kwargs)

    return method


def _description(func: Any) -> Callable[..., Any]:
    asked = _method(func)

    def describe(*args: Any, **kwargs: Any) -> Any:
        return (func if not _is_compiling() and _handling.call else asked)(*args, **kwargs)

    return describe


_NOT_FORWARDED = {"__dict__", "__weakref__", "__new__", "__init__", "__init_subclass__", "__dir__"}
_NOT_FORWARDED |= {"__getattribute__", "__setattr__", "__delattr__", "__subclasshook__"}


def _forward_attributes() -> None:
    """Not every method of PyTorch's looks for ``__torch_function__``, so none is left to."""
    for name in set(dir(Tensor)) - _NOT_FORWARDED - set(vars(Lazy)):
        member = getattr_static(Tensor, name)
        reader = _description if name in DESCRIPTIONS else _method
        if hasattr(member, "__set__"):
            assign, delete = map(_method, (member.__set__, member.__delete__))
            setattr(Lazy, name, property(reader(member.__get__), assign, delete))
        elif callable(member) and not isinstance(member, staticmethod):
            setattr(Lazy, name, reader(member))


_forward_attributes()
Lazy.hide_ancestor()
_IS_TOLD_OF_READERS = disguise.works()


def _admit(cell: Cell, tensor: Tensor, value: Value, lineage: Any, *view: Any) -> Tensor:
    cell.admit(tensor, value, lineage, *view)
    disguise.set_class(tensor, Lazy)
    return tensor


def defer(message: Message) -> Tensor:
    """A lazy tensor with this value."""
    if not _IS_TOLD_OF_READERS:
        reporting.fall_back(message.layer, "this PyTorch would read lazy messages unseen")
        return message.evaluate()
    tensors = [term[0] for term in message.terms]
    if not autograd.wants_gradient(tensors):
        return constant(message)
    cell = Cell(tensors[0])
    tensor, message, ancestors = backward.node_for(message, partial(Lazy.make, cell))
    cell.value = message = message.bare()
    is_watched = message.is_shown or ancestors
    return _admit(cell, tensor, message, (*ancestors, cell.exposure) if is_watched else None)


def constant(value: Value) -> Tensor:
    """A lazy tensor without a gradient."""
    terms = [t._replace(tensor=t[0].detach()) if t[0].requires_grad else t for t in value.terms]
    value, like = value.reading(tuple(terms)), terms[0].tensor
    cell = Cell(like, value)
    return _admit(cell, Lazy.make(cell, value.shape, value.dtype, like.device), value, None)


def as_operand(tensor: Any) -> Any:
    """For :func:`backward.link`: the value of a lazy tensor with an origin, or a plain tensor."""
    if (state := state_of(tensor)) is None or state.cell.value is None:
        return tensor if state is None else contents(tensor)
    assert state.value is not None
    if state.value.origin is not None:
        return state.value
    with state.cell:
        return with_origin(tensor, state.value, ())


def rewritten(
    value: Value,
    operands: Sequence[Any],
    pull_back: backward.PullBack,
    reads_values: bool | Sequence[bool] = True,
) -> Tensor:
    """A lazy tensor with this value, which in stock code is one step on these tensors.

    A message takes that step's gradient only once somebody may be watching an operand's.
    """
    tensors = [term[0] for term in value.terms]
    if not autograd.wants_gradient(tensors):
        return constant(value)
    lineage: tuple[Any, ...] = ()
    for operand in map(held, operands):
        if operand is not None and operand.origin is not None:
            lineage = tuple(dict.fromkeys(lineage + operand.origin.lineage))
    if type(value) is Message and not lineage:
        return defer(value.bare())
    cell = Cell(tensors[0])
    reads = [reads_values] * len(operands) if isinstance(reads_values, bool) else reads_values
    out = Lazy.make(cell, value.shape, value.dtype, tensors[0].device)
    out = backward.link(out, [*map(as_operand, operands)], pull_back, reads)
    if type(value) is Message:
        origin = backward.Origin(out, lineage, backward.Outline.of(value))
        return defer(value.reading(value.terms, origin))
    cell.value = value = value if value.origin is None else value.reading(value.terms)
    return _admit(cell, out, value, (*lineage, cell.exposure) if lineage or value.is_shown else ())


def follow(tensor: Tensor, like: Value) -> Tensor:
    """Makes lazy a new tensor that has been computed from this value, and has its edges."""
    shape, axis = tensor.shape, like.axis
    is_dense = type(tensor) is Tensor and tensor.dtype in FLOATS and tensor.is_contiguous()
    if not (
        is_dense and _IS_TOLD_OF_READERS and shape[axis] == like.shape[axis] and tensor.numel()
    ):
        return tensor
    if tensor._base is not None:
        tensor = alias_outside_views(tensor, shape)
    return _admit(Cell(tensor), tensor, like.like._replace(shape=shape, axis=axis), None)


def views_of(
    lazy: Lazy, make: Callable[[], Any], views: Sequence[tuple[Value, Tensor | None]]
) -> Sequence[Tensor]:
    """The views that stock code will ``make``, each with its value and layout.

    Once any has values, they share them.
    """
    if state := state_of(lazy):
        with (cell := state.cell):
            if state_of(lazy) is state:  # or another thread has just read it
                origin = state.value and state.value.origin
                lineage, pairs = origin.lineage if origin else None, zip(make(), views, strict=True)
                return [_admit(cell, t, value, lineage, lazy, place) for t, (value, place) in pairs]
    plain(lazy, None)
    made: Sequence[Tensor] = make()
    return made
