"""What a lazy tensor shares with its views: a value, then its memory, and in the end nothing."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import backward, disguise
from adaptive_gnn.device import devices, mode, scope
from adaptive_gnn.device.mode import saved_tensor_hooks

if TYPE_CHECKING:
    from adaptive_gnn.capture.lazy.compounds import Value

STATE = "_adaptive_gnn_lazy"
"""The attribute that holds a lazy tensor's ``State``."""

as_plain_subclass = torch._C.DisableTorchFunctionSubclass
alias_outside_views = torch.ops.aten._unsafe_view.default._op
_no_transform = torch._C._DisableFuncTorch
_in_transform = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_set_trace = torch._C._set_tracing_state  # type: ignore[attr-defined]
_is_tracing = torch._C._is_tracing
_set_data = Tensor.data.__set__  # type: ignore[attr-defined]
_count_users = getattr(torch._C, "_storage_Use_Count", lambda _: math.inf)
"""Older builds without CUDA cannot tell."""


class State(NamedTuple):
    cell: Cell
    value: Value | None
    base: Tensor | None = None
    """The tensor that it views."""
    layout: Tensor | None = None
    """A meta tensor with its strides and offset, unless it is all of the cell in order."""


class Cell:
    """It may be *stored*: it then has its values and is still lazy, so that what follows is fused.

    As a context manager it is locked and at work.
    """

    __slots__ = (
        *("approved", "device", "exposure", "hooks", "lock"),
        *("members", "modes", "stream", "value", "worker"),
    )

    def __init__(self, like: Tensor, value: Value | None = None) -> None:
        self.value = value
        """Until it is stored."""
        self.members: list[weakref.ref[Tensor]] = []
        self.hooks, self.modes = saved_tensor_hooks(False), _dispatch_modes()
        self.device = like.get_device()
        self.stream = devices.current_stream(self.device)
        self.exposure, self.lock = backward.Exposure(), threading.RLock()
        self.worker: int | None = None
        """The thread that is in an operator on a member, which a mode may see."""
        self.approved = -1
        """The last call of a handler in which it was found to be fusable."""

    def __enter__(self) -> None:
        self.lock.acquire()
        self.worker = threading.get_ident()

    def __exit__(self, *exception: object) -> None:
        self.worker = None
        self.lock.release()

    def is_fusable(self) -> bool:
        """Not under what must see each operator, nor inside a checkpoint that began after the
        gather, whose second run would find the values."""
        return (
            not (_in_transform() or _is_tracing() or forward_ad._current_level >= 0)
            and self.modes == _dispatch_modes()
            and self.hooks == saved_tensor_hooks(False)
            and self.stream == devices.current_stream(self.device)
        )

    def admit(self, tensor: Tensor, value: Value, lineage: Any, *view: Any) -> None:
        """The tensor has a ``lineage`` if it needs an origin."""
        if self.value is None:
            value = _in_memory(tensor, value)
        elif lineage is not None:
            value = with_origin(tensor, value, lineage)
        tensor.__dict__[STATE] = State(self, value, *view)
        self.members.append(weakref.ref(tensor))

    def store(self, reason: str | None) -> None:
        """Builds the values. Without a ``reason`` they are a result, and that is no fallback."""
        self._work(self._store, reason)

    def fill(self, reason: str | None) -> None:
        """As :meth:`store`, but the members become plain tensors, which their owner may edit."""
        self._work(self._fill, reason)

    def _work(self, work: Callable[[list[Tensor], str | None], None], reason: str | None) -> None:
        """The values belong to the modes and the stream in which the tensor was made."""
        if self.worker == threading.get_ident():
            return
        with self, as_plain_subclass(), _no_transform():
            members = [tensor for member in self.members if (tensor := member()) is not None]
            if not members:
                return
            is_inference = Tensor.is_inference(members[0])
            is_alike = is_inference == torch.is_inference_mode_enabled()
            if is_alike and torch.is_grad_enabled() != is_inference and self._is_unwatched():
                return work(members, reason)
            with torch.inference_mode(is_inference), ExitStack() as stack:
                stack.callback(_set_trace, torch._C._get_tracing_state())
                _set_trace(None)
                if _dispatch_modes() and not scope.current():
                    stack.enter_context(_disable_current_modes())
                if not self._is_on_its_stream():
                    stream = _stream(self.device, self.stream)
                    stack.enter_context(torch.cuda.stream(stream))
                    stack.callback(stream.synchronize)  # any stream may read them next
                work(members, reason)

    def _is_on_its_stream(self) -> bool:
        return self.stream == devices.current_stream(self.device) or mode.is_capturing(self.device)

    def _is_unwatched(self) -> bool:
        return not (_is_tracing() or _dispatch_modes()) and self._is_on_its_stream()

    def _build(self, value: Value, members: list[Tensor], reason: str | None) -> None:
        if reason is not None and value.is_wide:
            note = (value.like.layer, f"messages are built for {reason}")
            if value.like.strict:
                reporting.fall_back(*note)
            else:
                reporting.fallback_calls[note] += 1
        with torch.set_grad_enabled(False):
            _share(members, value.evaluate())
        self.value = None

    def _store(self, members: list[Tensor], reason: str | None) -> None:
        if self.value is not None:
            self._build(self.value, members, reason)
            for tensor in members:
                _, value, *view = tensor.__dict__[STATE]
                tensor.__dict__[STATE] = State(self, _in_memory(tensor, value), *view)

    def _fill(self, members: list[Tensor], reason: str | None) -> None:
        if self.value is not None:
            self._build(self.value, members, reason)
        else:
            for tensor in members:
                tensor.__dict__[STATE] = tensor.__dict__[STATE]._replace(value=None)
            if _count_users(Tensor.untyped_storage(members[0])._cdata) > len(members) + 1:
                with torch.set_grad_enabled(False):  # messages and autograd keep the old memory
                    _share(members, Tensor.clone(members[0]))
        self.exposure.happened = True
        for tensor in members:
            del tensor.__dict__[STATE]
            disguise.set_class(tensor, Tensor)
        self.members = []


def _stream(device: int, raw: int) -> Any:
    return torch.cuda.ExternalStream(raw, device) if raw else torch.cuda.default_stream(device)


def _share(members: list[Tensor], values: Tensor) -> None:
    for tensor in members:
        if (layout := tensor.__dict__[STATE].layout) is None:
            _set_data(tensor, values.view(Tensor.size(tensor)))
        else:
            start = values.storage_offset() + layout.storage_offset()
            _set_data(tensor, values.as_strided(layout.shape, layout.stride(), start))


def _in_memory(tensor: Tensor, value: Value) -> Value:
    return value.like.holding(alias_outside_views(tensor, value.shape), value.axis)


def with_origin(tensor: Tensor, value: Value, lineage: tuple[Any, ...]) -> Value:
    handle = alias_outside_views(tensor, value.shape)
    return value.reading(value.terms, backward.Origin(handle, lineage, backward.Outline.of(value)))
