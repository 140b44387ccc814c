"""Replaces a PyG function wherever it is bound, and puts it back."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import update_wrapper
from types import FunctionType, ModuleType
from typing import Any

import torch

from adaptive_gnn.device import availability, tracers
from cupy_kernels.errors import KernelError

_DATA_PREPARATION = tuple(
    f"torch_geometric.{name}." for name in ("data", "datasets", "io", "loader", "transforms")
)
"""These see each graph once, so there is nothing to gain."""

_lending = threading.RLock()


@contextmanager
def lent(owner: Any, **values: Any) -> Iterator[None]:
    """Binds names in a module for a while, so that one of PyG's constructors gets through."""
    with _lending:
        names = vars(owner)
        before = {name: names[name] for name in values if name in names}
        names.update(values)
        try:
            yield
        finally:
            for name in values.keys() - before.keys():
                del names[name]
            names.update(before)


class Seam:
    """A function of a module or class, and ours, which get the same arguments.

    ``serve`` takes eager calls, and ``compiled`` is what ``torch.compile`` records. Without one,
    and for tracing and export, the original stands. A function can have only one seam.
    """

    def __init__(
        self,
        owner: Any,
        name: str,
        serve: Callable[..., Any] | None,
        compiled: Callable[..., Any] | None = None,
    ) -> None:
        self.owner, self.name, self.active = owner, name, False
        self.inherited = name not in vars(owner)
        self.original = original = getattr(owner, name)
        is_compiling, is_tracing = torch.compiler.is_compiling, torch._C._is_tracing
        eager, takes_custom_ops = serve or original, tracers.takes_custom_ops
        kernel_error, give_way = KernelError, availability.give_way

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                if compiled is not None and self.active and takes_custom_ops():
                    return compiled(*args, **kwargs)
            elif self.active and not is_tracing():
                try:
                    return eager(*args, **kwargs)
                except kernel_error as error:
                    give_way(name, error)
            return original(*args, **kwargs)

        # TorchScript follows __wrapped__ to the original's source, but resolves the names in it
        # through the replacement's globals. So `dispatch` uses none and borrows the original's.
        # It gets its own code object, since torch.compile keeps its cache there.
        code = dispatch.__code__.replace(co_name=name)
        borrowed = FunctionType(code, original.__globals__, closure=dispatch.__closure__)
        self.replacement = update_wrapper(borrowed, original)


class Bindings:
    """The names that are bound to the functions, in their owners and wherever they are imported."""

    def __init__(self, seams: Sequence[Seam]) -> None:
        self._seams = seams
        by_id = {id(f): seam for seam in seams for f in (seam.original, seam.replacement)}
        self._places: list[tuple[dict[str, Any], str, Seam]] = []
        for name, module in sys.modules.copy().items():
            if not issubclass(type(module), ModuleType):
                continue
            # Not vars(module), which would make a lazily loaded module load.
            names = object.__getattribute__(module, "__dict__")
            if by_id.keys().isdisjoint(map(id, names.copy().values())):
                continue
            for key, value in names.copy().items():
                seam = by_id.get(id(value))
                if seam and (value is seam.replacement or not name.startswith(_DATA_PREPARATION)):
                    self._places.append((names, key, seam))

    def switch(self, active: bool) -> None:
        for seam in self._seams:
            seam.active = active
            # A method that somebody else has replaced since then is theirs to restore.
            current = vars(seam.owner).get(seam.name, seam.original)
            if isinstance(seam.owner, type) and current in (seam.original, seam.replacement):
                setattr(seam.owner, seam.name, seam.replacement if active else seam.original)
                if seam.inherited and not active:
                    delattr(seam.owner, seam.name)
        for names, key, seam in self._places:
            names[key] = seam.replacement if active else seam.original
