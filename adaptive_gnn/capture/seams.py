"""The places at which our code stands in for a framework's, and the way back to that code."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from types import FunctionType
from typing import Any

import torch

from adaptive_gnn import reporting
from adaptive_gnn.device import availability, mode
from cupy_kernels.errors import KernelError


class Declined(Exception):
    """``Declined(reason, where)`` hands a call back to stock code; strict mode raises instead.

    The report lists it under ``where``, or the seam's name. Without a reason it is not listed,
    which suits a call whose stock code reaches other seams. The call must have had no effect yet.
    """


class Bypassed(Declined):
    """The call could be served, but stock code is faster. Strict mode allows it."""


def count(refusal: Declined, seam: str = "") -> None:
    """Tells the report of a call that stock code is about to get."""
    if refusal.args:
        reason, where = (*refusal.args, seam)[:2]
        if isinstance(refusal, Bypassed):
            reporting.fallback_calls[where, reason] += 1
        else:
            reporting.fall_back(where, reason)


def disguised(function: Any, original: Any, name: str, names: dict[str, Any]) -> Any:
    """A copy of a closure that wraps ``original``, with a code object of its own and ``names`` as
    its globals."""
    code = function.__code__.replace(co_name=name)
    return update_wrapper(FunctionType(code, names, closure=function.__closure__), original)


class Override:
    """An attribute of a module or class, which may be bound under that name in others too."""

    def __init__(self, owner: Any, name: str, replacement: Any, also: tuple[Any, ...] = ()) -> None:
        self.original, self.replacement, self.active = getattr(owner, name), replacement, False
        self.owner, self.name, self._inherited = owner, name, name not in vars(owner)
        self._owners = (owner, *also)

    def switch(self, active: bool) -> None:
        """What somebody else has replaced in the meantime is theirs to restore."""
        self.active = active
        for owner in self._owners:
            current = getattr(owner, self.name, None)
            if active and current is self.original:
                setattr(owner, self.name, self.replacement)
            elif not active and current is self.replacement:
                if self._inherited:
                    delattr(owner, self.name)
                else:
                    setattr(owner, self.name, self.original)


class Seam(Override):
    """A function. ``serve`` gets the original and then its arguments, and may raise `Declined`.

    ``torch.compile`` records ``compiled``, which calls the original itself where it must: the
    compiler cannot end a graph inside a ``try``. Without one, and for tracing and export, the
    original stands. A seam that ``is_opaque`` to the compiler ends its graph instead.
    """

    def __init__(
        self,
        owner: Any,
        name: str,
        serve: Callable[..., Any],
        also: tuple[Any, ...] = (),
        compiled: Callable[..., Any] | None = None,
        is_opaque: bool = False,
        is_scriptable: bool = False,
    ) -> None:
        original, where = getattr(owner, name), name.replace("_internal", "")
        is_compiling = mode.is_compiling if is_opaque else torch.compiler.is_compiling
        is_tracing, takes_custom_ops = torch._C._is_tracing, mode.takes_custom_ops

        def eager(*args: Any, **kwargs: Any) -> Any:
            if self.active and not is_tracing():
                try:
                    return serve(original, *args, **kwargs)
                except Declined as refusal:
                    count(refusal, where)
                except KernelError as error:
                    availability.give_way(where, error)
            return original(*args, **kwargs)

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                return eager(*args, **kwargs)
            if is_opaque:
                return torch.compiler.disable(eager)(*args, **kwargs)
            if compiled is not None and self.active and takes_custom_ops():
                return compiled(original, *args, **kwargs)
            return original(*args, **kwargs)

        # TorchScript follows __wrapped__ to the original's source, but resolves the names in it
        # through the replacement's globals, so those are borrowed. Otherwise `torch` among them
        # keeps the compiler from passing over a call without tensors, and tracing `serve` instead.
        # Each seam gets its own code object, since the compiler keeps its cache there.
        names = original.__globals__ if is_scriptable else globals()
        super().__init__(owner, name, disguised(dispatch, original, name, names), also)
