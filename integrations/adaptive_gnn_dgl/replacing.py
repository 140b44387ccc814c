"""Puts our functions in the place of DGL's, and DGL's back."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from adaptive_gnn import reporting
from adaptive_gnn.device import availability
from cupy_kernels.errors import KernelError


class Declined(Exception):
    """Hands a call back to DGL's own code. The argument is the reason, for the report."""


class Bypassed(Declined):
    """The call could be served, but DGL's own code is faster. Never raised in strict mode."""


def module(name: str) -> Any:
    """A module of DGL's, even one that is shadowed by a function of the same name."""
    return importlib.import_module(f"dgl.{name}")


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

    Under ``torch.compile`` it ends the compiled graph, as DGL's own kernels do, unless the original
    is ``traceable``: then that is compiled instead.
    """

    def __init__(
        self,
        owner: Any,
        name: str,
        serve: Callable[..., Any],
        also: tuple[Any, ...] = (),
        traceable: bool = False,
    ) -> None:
        original, where = getattr(owner, name), name.replace("_internal", "")
        is_compiling, is_tracing = torch.compiler.is_dynamo_compiling, torch._C._is_tracing

        def eager(*args: Any, **kwargs: Any) -> Any:
            if self.active and not is_tracing():
                try:
                    return serve(original, *args, **kwargs)
                except Bypassed as bypass:
                    reporting.fallback_calls[where, bypass.args[0]] += 1
                except Declined as refusal:
                    reporting.fall_back(where, refusal.args[0])
                except KernelError as error:
                    availability.give_way(where, error)
            return original(*args, **kwargs)

        @wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return (original if traceable else torch.compiler.disable(eager))(*args, **kwargs)
            return eager(*args, **kwargs)

        super().__init__(owner, name, replacement, also)


class Shortcut(Seam):
    """Does the work of DGL's function without calling it, so it stands in for no other."""

    def switch(self, active: bool) -> None:
        home = getattr(self.original, "__globals__", {}).get("__name__", "")
        super().switch(active and home.startswith("dgl."))
