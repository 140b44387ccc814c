"""Tells a listener of the calls of modules, of backward passes and of a loader's batches.

A module hook would turn whole-layer routes off, so ``Module.__call__`` is wrapped instead.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any, Protocol

import torch
from torch.nn import Module
from torch.nn.modules import module as modules
from torch.utils.data import DataLoader

import adaptive_gnn as ag
from adaptive_gnn.sampling.epochs import Epochs
from adaptive_gnn.tools.comparing.watching.names import note_member

Work = Callable[[], Any]

_is_compiling = torch.compiler.is_compiling


class Listener(Protocol):
    """Each method does the ``work``, and returns its result."""

    is_deaf: bool

    def call(self, work: Work, called: Any, arguments: Any, title: str = "") -> Any: ...
    def backward(self, work: Work, losses: Any) -> Any: ...
    def fetch(self, work: Work) -> Any: ...


class _Batches:
    """A loader's iterator."""

    def __init__(self, batches: Iterator[Any], fetch: Callable[[Work], Any]) -> None:
        self._batches, self._fetch = batches, fetch

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        return self._fetch(self._batches.__next__)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)


class _SizedBatches(_Batches):
    def __len__(self) -> int:
        return len(self._batches)  # type: ignore[arg-type]


class Taps:
    """They listen to the main thread of this process, and never to the compiler."""

    def __init__(self, listener: Listener, is_stock: bool) -> None:
        self._listener, self._is_stock = listener, is_stock
        self._thread: int | None = threading.get_ident()
        self._loaders: set[type] = set()
        self._hidden: list[Any] = []

    def install(self) -> None:
        modules.register_module_module_registration_hook(note_member)
        modules.register_module_parameter_registration_hook(note_member)
        for owner, name, wrap in (
            (Module, "__call__", self._module_call),
            (torch.autograd, "backward", self._backward),
            (DataLoader, "__init__", self._loader_init),
            (Epochs, "__init__", self._loader_init),
            (torch, "compile", self._compile),
            (ag, "replay", self._replay),
        ):
            original = getattr(owner, name)
            setattr(owner, name, wraps(original)(wrap(original)))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(setattr, self, "_thread", None))

    def _module_call(self, original: Any) -> Any:
        listener, thread = self._listener, threading.get_ident

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or listener.is_deaf or thread() != self._thread:
                return original(module, *args, **kwargs)
            work = partial(original, module, *args, **kwargs)
            return listener.call(work, module, (args, kwargs))

        self._hidden.append(call.__code__)
        return call

    def _backward(self, original: Any) -> Any:
        listener, thread = self._listener, threading.get_ident

        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or listener.is_deaf or thread() != self._thread:
                return original(tensors, *args, **kwargs)
            return listener.backward(partial(original, tensors, *args, **kwargs), tensors)

        self._hidden.append(backward.__code__)
        return backward

    def _loader_init(self, original: Any) -> Any:
        def initialise(loader: Any, /, *args: Any, **kwargs: Any) -> None:
            owner = next(kind for kind in type(loader).__mro__ if "__iter__" in vars(kind))
            if owner not in self._loaders:
                self._loaders.add(owner)
                owner.__iter__ = self._iterate(vars(owner)["__iter__"])  # type: ignore[attr-defined]
            original(loader, *args, **kwargs)

        return initialise

    def _is_heard(self) -> bool:
        return not (
            _is_compiling() or self._listener.is_deaf or threading.get_ident() != self._thread
        )

    def _fetch(self, work: Work) -> Any:
        return self._listener.fetch(work) if self._is_heard() else work()

    def _iterate(self, original: Any) -> Any:
        @wraps(original)
        def iterate(loader: Any) -> Any:
            if not self._is_heard():
                return original(loader)
            batches = self._listener.fetch(partial(original, loader))
            return (_SizedBatches if hasattr(batches, "__len__") else _Batches)(
                batches, self._fetch
            )

        return iterate

    def _sealed(self, function: Any, how: str) -> Any:
        """A compiled or replayed function is one call, with nothing of ours at work inside."""
        listener, thread = self._listener, threading.get_ident
        title = f"{how}({getattr(function, '__name__', type(function).__name__)})"

        @wraps(function, updated=() if how == "replay" else ("__dict__",))
        def sealed(*args: Any, **kwargs: Any) -> Any:
            if _is_compiling() or listener.is_deaf or thread() != self._thread:
                return function(*args, **kwargs)
            return listener.call(partial(function, *args, **kwargs), sealed, (args, kwargs), title)

        return sealed

    def _compile(self, original: Any) -> Any:
        def compile(model: Any = None, **options: Any) -> Any:
            compiled = original(model, **options)
            # Or all modules would share one frame's cache, and soon reach its limit.
            while self._hidden:
                torch._dynamo.eval_frame.skip_code(self._hidden.pop())
            is_function = model is not None and not isinstance(compiled, Module | type)
            return self._sealed(compiled, "compile") if is_function else compiled

        return compile

    def _replay(self, original: Any) -> Any:
        def replay(step: Any) -> Any:
            replayed = original(step)
            return self._sealed(step if self._is_stock else replayed, "replay")

        return replay
