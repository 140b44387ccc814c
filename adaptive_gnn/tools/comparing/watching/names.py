"""Names the user's modules alike on both sides, and finds the lines that use them."""

from __future__ import annotations

import os
import sys
import sysconfig
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module

from adaptive_gnn.replaying.origins import is_library
from adaptive_gnn.tools.comparing.records import Part

_LAYERS = (
    *(f"torch_geometric.nn.{name}." for name in ("conv", "aggr", "norm", "dense", "pool")),
    *("dgl.nn.", "torch.nn.modules.transformer", "torch.nn.modules.activation"),
)
"""The modules inside these are the library's business, and the patch may not call them."""
_COMPILED = "_orig_mod"
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))

_owners: WeakKeyDictionary[Module, weakref.ref[Module] | None] = WeakKeyDictionary()
"""Each living module that holds something or is held, with the first that has held it."""


def note_member(owner: Module, name: str, member: Any) -> None:
    """A hook for the registration of modules and parameters, which no route depends on."""
    if name != _COMPILED:
        _owners.setdefault(owner, None)
        if issubclass(type(member), Module) and _owner(member) is None:
            _owners[member] = weakref.ref(owner)


def _owner(module: Module) -> Module | None:
    reference = _owners.get(module)
    return reference() if reference else None


def _root(module: Module) -> Module:
    met = {module}
    while (owner := _owner(module)) is not None and owner not in met:
        met.add(module := owner)
    return module


def _uncompiled(module: Module) -> Any:
    return module._modules.get(_COMPILED, module)


@dataclass(frozen=True)
class Subject:
    """What a step can call. ``model`` is the module that holds it, or None for a function."""

    part: Part
    model: weakref.ref[Module] | None
    is_whole: bool = True
    has_weights: bool = True
    is_open: bool = False
    """Whether the modules that it calls are watched too."""
    is_builtin: bool = False


class Names:
    """A model is named after its class, with a number from the second on, and the rest by path."""

    def __init__(self, parts: dict[str, Part]) -> None:
        self._parts, self._taken = parts, Counter[str]()
        self._folder = os.path.join(os.getcwd(), "")
        self._names: WeakKeyDictionary[Module, str] = WeakKeyDictionary()
        self._subjects: WeakKeyDictionary[Any, Subject] = WeakKeyDictionary()

    def of(self, called: Any, title: str = "") -> Subject:
        """Of a module, or of a compiled or replayed function with that title."""
        if (subject := self._subjects.get(called)) is None:
            subject = self._of_function(title) if title else self._of_module(called)
            self._subjects[called] = subject
            self._parts[subject.part.name] = subject.part
        return subject

    def _spelled(self, code: CodeType, line: int) -> str:
        return f"{code.co_filename.removeprefix(self._folder)}:{line}"

    def line_of_user(self) -> str | None:
        """The innermost line on the stack that is no library's, or failing that, no framework's."""
        frame: FrameType | None = sys._getframe()
        installed = None
        while frame is not None:
            path = frame.f_code.co_filename
            if not (is_library(frame.f_globals.get("__name__")) or path.startswith("<")):
                if not path.startswith(_INSTALLED):
                    return self._spelled(frame.f_code, frame.f_lineno)
                installed = installed or self._spelled(frame.f_code, frame.f_lineno)
            frame = frame.f_back
        return installed

    def _definition(self, kind: type) -> str | None:
        """Of a layer's own ``message``, where a change to the layer would be made."""
        message = getattr(kind, "message", None)
        code = getattr(message, "__code__", None)
        if code is None or is_library(message.__module__):
            return None
        return self._spelled(code, code.co_firstlineno)

    def _new(self, title: str) -> str:
        self._taken[title] += 1
        return title if self._taken[title] == 1 else f"{title}#{self._taken[title]}"

    def _of_function(self, title: str) -> Subject:
        part = Part(self._new(title), "function", self.line_of_user(), is_sealed=True)
        return Subject(part, None)

    def _of_module(self, called: Module) -> Subject:
        module = _uncompiled(called)
        kind, model = type(module), _root(called if _owner(called) is not None else module)
        is_sealed = module is not called or module._compiled_call_impl is not None
        location = self._definition(kind) or self.line_of_user()
        return Subject(
            Part(self.name(module, model), kind.__name__, location, is_sealed),
            weakref.ref(model),
            is_whole=model is module,
            has_weights=_has_weights(module),
            is_open=not (is_sealed or kind.__module__.startswith(_LAYERS)),
            is_builtin=kind.__module__.startswith("torch.nn."),
        )

    def name(self, module: Module, model: Module) -> str:
        if module not in self._names:
            title = type(model).__name__
            top = self._names.get(model) or (self._new(title) if _has_weights(model) else title)
            for path, member in model.named_modules(prefix=top):
                self._names.setdefault(member, path.replace(f".{_COMPILED}", ""))
        return self._names.setdefault(module, type(module).__name__)

    def models_of(self, subject: Subject) -> dict[str, Module]:
        """Those whose weights it may read. A function may read any."""
        if subject.model is None:
            found = [m for m in list(_owners) if _owner(m) is None and _has_weights(m)]
        else:
            found = [model for model in [subject.model()] if model is not None]
        return {self.name(model, model): model for model in found}


def _has_weights(module: Module) -> bool:
    return next(module.parameters(), None) is not None


def tensors_of(name: str, members: Callable[..., Iterator[tuple[str, Any]]]) -> dict[str, Tensor]:
    """A model's ``named_parameters`` or ``named_buffers``, but for those that are still lazy."""
    return {
        path.replace(f".{_COMPILED}", ""): tensor
        for path, tensor in members(prefix=name)
        if not torch.nn.parameter.is_lazy(tensor)
    }
