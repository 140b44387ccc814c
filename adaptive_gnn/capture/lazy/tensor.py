"""The tensor that stands for a message until something needs its values.

It answers the short list of functions in ``HANDLERS``. Anything else, in Python or in native code,
first turns it into a plain ``Tensor``: the same object, with memory and the same ``grad_fn``.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from inspect import getattr_static
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import backward, compiling, disguise
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.device import devices, mode, scope
from adaptive_gnn.device.mode import saved_tensor_hooks
from adaptive_gnn.ir.operator import FLOATS
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning import policy

if TYPE_CHECKING:
    from adaptive_gnn.capture.lazy.compounds import Value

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
"""The attribute that holds a lazy tensor's ``State``."""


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


def _stream_of(tensor: Tensor) -> int:
    return devices.current_stream(tensor.get_device())


@contextmanager
def _on_stream(stream: int, like: Tensor) -> Iterator[None]:
    """Where stock code would have computed the values. Any stream may read them afterwards."""
    if stream == _stream_of(like) or mode.is_capturing(like.get_device()):
        yield
        return
    own = torch.cuda.ExternalStream(stream, like.device) if stream else None
    with torch.cuda.stream(own or torch.cuda.default_stream(like.device)):
        yield
        torch.cuda.current_stream(like.device).synchronize()


class State(NamedTuple):
    cell: Cell
    value: Value | None
    base: Tensor | None = None
    """The tensor that it views."""
    layout: Tensor | None = None
    """A meta tensor with its strides and offset, unless it is all of the cell in order."""


class Cell:
    """What a lazy tensor shares with its views.

    It may be *stored*: it then has its values and is still lazy, so that what follows is fused too.
    """

    __slots__ = ("exposure", "hooks", "is_at_work", "lock", "members", "modes", "stream", "value")

    def __init__(self, like: Tensor) -> None:
        self.value: Value | None = None
        """Until it is stored."""
        self.members: list[weakref.ref[Tensor]] = []
        self.hooks, self.modes = saved_tensor_hooks(False), _dispatch_modes()
        self.stream = _stream_of(like)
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

    def admit(self, tensor: Tensor, value: Value, lineage: Any, *view: Any) -> Tensor:
        """Makes a tensor lazy. It has a ``lineage`` if it needs an origin."""
        if self.value is None:
            value = value.like.holding(_alias_outside_views(tensor, value.shape), value.axis)
        elif lineage is not None:
            value = value.reading(value.terms, _origin(tensor, value, lineage))
        tensor.__dict__[_STATE] = State(self, value, *view)
        self.members.append(weakref.ref(tensor))
        disguise.set_class(tensor, Lazy)
        return tensor

    @contextmanager
    def _living(self) -> Iterator[list[Tensor]]:
        """The members, in the mode in which they were made, and not that of their reader."""
        with self.lock, as_plain_subclass(), _no_transform():
            members = [tensor for member in self.members if (tensor := member()) is not None]
            if self.is_at_work or not members:
                yield []
                return
            is_inference = Tensor.is_inference(members[0])
            with torch.inference_mode(is_inference), self.at_work(), _unrecorded():
                yield members

    def _build(self, value: Value, members: list[Tensor], reason: str | None) -> None:
        if reason is not None and value.is_wide:
            note = (value.like.layer, f"messages are built for {reason}")
            if value.like.strict:
                reporting.fall_back(*note)
            else:
                reporting.fallback_calls[note] += 1
        with torch.no_grad(), _on_stream(self.stream, value.terms[0].tensor):
            _share(members, value.evaluate())
        self.value = None

    def store(self, reason: str | None) -> None:
        """Builds the values. Without a ``reason`` they are a result, and that is no fallback."""
        with self._living() as members:
            if members and self.value is not None:
                self._build(self.value, members, reason)
                for tensor in members:
                    _, value, *view = tensor.__dict__[_STATE]
                    rows = _alias_outside_views(tensor, value.shape)
                    value = value.like.holding(rows, value.axis)
                    tensor.__dict__[_STATE] = State(self, value, *view)

    def fill(self, reason: str | None) -> None:
        """As :meth:`store`, but the members become plain tensors, which their owner may edit."""
        with self._living() as members:
            if not members:
                return
            if self.value is not None:
                self._build(self.value, members, reason)
            else:
                for tensor in members:
                    tensor.__dict__[_STATE] = tensor.__dict__[_STATE]._replace(value=None)
                if _count_users(Tensor.untyped_storage(members[0])._cdata) > len(members) + 1:
                    with torch.no_grad(), _on_stream(self.stream, members[0]):
                        _share(members, Tensor.clone(members[0]))
            self.exposure.happened = True
            for tensor in members:
                del tensor.__dict__[_STATE]
                disguise.set_class(tensor, Tensor)
            self.members = []


_set_data = Tensor.data.__set__  # type: ignore[attr-defined]
_count_users = torch._C._storage_Use_Count


def _share(members: list[Tensor], values: Tensor) -> None:
    for tensor in members:
        if (layout := tensor.__dict__[_STATE].layout) is None:
            _set_data(tensor, values.view(Tensor.size(tensor)))
        else:
            start = values.storage_offset() + layout.storage_offset()
            _set_data(tensor, values.as_strided(layout.shape, layout.stride(), start))


def _origin(tensor: Tensor, value: Value, lineage: tuple[Any, ...]) -> backward.Origin:
    handle = _alias_outside_views(tensor, value.shape)
    return backward.Origin(handle, lineage, backward.Outline.of(value))


def state_of(tensor: Any) -> State | None:
    return tensor.__dict__.get(_STATE) if type(tensor) is Lazy else None


def held(tensor: Any) -> Value | None:
    """The value of a lazy tensor, where it may be fused.

    Not inside a checkpoint that began after the gather: its second run would find the values.
    """
    state: State | None = tensor.__dict__.get(_STATE) if type(tensor) is Lazy else None
    if state is None or _in_transform():
        return None
    cell, value = state[:2]
    if forward_ad._current_level >= 0 or _is_tracing() or cell.modes != _dispatch_modes():
        return None  # these must see each operator
    if value is None or cell.hooks != saved_tensor_hooks(False):
        return None
    return value if cell.stream == _stream_of(value.terms[0].tensor) else None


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
    if type(value) is Lazy and (state := value.__dict__.get(_STATE)):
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
    tensors = [term.tensor for term in message.terms]
    if not autograd.wants_gradient(tensors):
        return constant(message)
    cell = Cell(tensors[0])
    tensor, message, ancestors = backward.node_for(message, lambda *a: Lazy.make(cell, *a))
    if message.step or message.origin:
        message = message.reading(message.terms)
    cell.value, is_watched = message, message.is_shown or ancestors
    return cell.admit(tensor, message, (*ancestors, cell.exposure) if is_watched else None)


def constant(value: Value) -> Tensor:
    """A lazy tensor without a gradient."""
    cell = Cell(value.terms[0].tensor)
    terms = tuple(
        [t._replace(tensor=t[0].detach()) if t[0].requires_grad else t for t in value.terms]
    )
    cell.value = value = value.reading(terms)
    return cell.admit(
        Lazy.make(cell, value.shape, value.dtype, terms[0].tensor.device), value, None
    )


def as_operand(tensor: Any) -> Any:
    """For :func:`backward.link`: the value of a lazy tensor with an origin, or a plain tensor."""
    if (state := state_of(tensor)) is None or is_stored(tensor):
        return contents(tensor)
    cell, value = state.cell, state.value
    assert value is not None
    if value.origin is not None:
        return value
    with cell.lock, cell.at_work():
        return value.reading(value.terms, _origin(tensor, value, ()))


def rewritten(
    value: Value, operands: Sequence[Any], pull_back: backward.PullBack, reads_values: bool = True
) -> Tensor:
    """A lazy tensor with this value, which in stock code is one step on these tensors.

    A message takes that step's gradient only once somebody may be watching an operand's.
    """
    tensors = [term.tensor for term in value.terms]
    if not autograd.wants_gradient(tensors):
        return constant(value)
    origins = [operand.origin for operand in map(held, operands) if operand is not None]
    lineage = tuple(dict.fromkeys(each for o in origins if o is not None for each in o.lineage))
    if type(value) is Message and not lineage:
        return defer(value.reading(value.terms))
    cell = Cell(tensors[0])
    out = Lazy.make(cell, value.shape, value.dtype, tensors[0].device)
    reads = [reads_values] * len(operands)
    out = backward.link(out, [*map(as_operand, operands)], pull_back, reads)
    if type(value) is Message:
        origin = backward.Origin(out, lineage, backward.Outline.of(value))
        return defer(value.reading(value.terms, origin))
    cell.value = value = value.reading(value.terms)
    return cell.admit(out, value, (*lineage, cell.exposure) if lineage or value.is_shown else ())


def follow(tensor: Tensor, like: Value) -> Tensor:
    """Makes lazy a new tensor that has been computed from this value, and has its edges."""
    is_dense = type(tensor) is Tensor and tensor.dtype in FLOATS and tensor.is_contiguous()
    if not is_dense or not policy.repays_following(tensor.numel() // like.shape[like.axis]):
        return tensor
    if tensor._base is not None:
        tensor = _alias_outside_views(tensor, tensor.shape)
    return Cell(tensor).admit(tensor, like.like._replace(shape=tensor.shape, axis=like.axis), None)


def views_of(
    lazy: Lazy, make: Callable[[], Any], views: Sequence[tuple[Value, Tensor | None]]
) -> Sequence[Tensor]:
    """The views that stock code will ``make``, each with its value and layout.

    Once any has values, they share them.
    """
    if state := state_of(lazy):
        cell = state.cell
        with cell.lock, cell.at_work():
            if state_of(lazy) is state:  # or another thread has just read it
                origin = state.value and state.value.origin
                lineage, pairs = origin.lineage if origin else None, zip(make(), views, strict=True)
                return [cell.admit(t, value, lineage, lazy, layout) for t, (value, layout) in pairs]
    plain(lazy, None)
    made: Sequence[Tensor] = make()
    return made
