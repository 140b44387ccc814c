"""Finds the places from which a step can read Python state.

The walk starts at the step, its arguments and the globals that its code names. Of a framework's
objects it takes every attribute. Of others it takes those that the code which ran mentions, so that
a trainer's log of losses does not count as part of its step.
"""

from __future__ import annotations

import dis
import importlib
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from contextlib import suppress
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.replaying import reasons, trees
from adaptive_gnn.replaying.reach import FRAMEWORKS, Reach, is_library, package

MISSING: Any = object()
_STEP, _IMPORT = "step", "IMPORT_NAME"
_MAX_OBJECTS = 100_000
_REFLECTION = frozenset(("vars", "getattr", "setattr", "__dict__", "asdict", "attrgetter"))
_USES_OF_GLOBALS = (
    "LOAD_GLOBAL",
    "STORE_GLOBAL",
    "DELETE_GLOBAL",
    "LOAD_NAME",
    "LOAD_FROM_DICT_OR_GLOBALS",
)
_STRUCTURE = ("adaptive_gnn.graph", "adaptive_gnn.structure", "dgl.heterograph_index")
"""Objects of these modules never change, but for what they cache."""
_MACHINERY = (
    "torch._",
    "torch.cuda",
    "dgl.graph_index",
    "torch_geometric.inspector",
    "logging",
    "threading",
)
_GENERATORS = (np.random.Generator, np.random.RandomState)
_GLOBAL_HOOKS = [
    hooks
    for module in ("torch.nn.modules.module", "torch.optim.optimizer")
    for name, hooks in vars(importlib.import_module(module)).items()
    if name.startswith("_global_") and isinstance(hooks, dict)
]


@lru_cache(maxsize=1024)
def _operands(code: CodeType, *instructions: str) -> list[str]:
    return [step.argval for step in dis.get_instructions(code) if step.opname in instructions]


def _globals(code: CodeType) -> Iterable[str]:
    """``optimizer.step`` does not name the ``step`` of a script's loop."""
    if "globals" in code.co_names:
        return (*code.co_names, *(c for c in code.co_consts if type(c) is str))
    return _operands(code, *_USES_OF_GLOBALS)


class Places:
    """Each has a name for the report."""

    def __init__(self, step: Any, arguments: Iterable[Any], reach: Reach) -> None:
        self.containers: list[tuple[Any, str]] = []
        self.namespaces: list[tuple[dict[str, Any], str]] = []
        """The ``vars()`` of objects."""
        self.growing: list[tuple[dict[str, Any], str]] = []
        """Those of which some items are watched, and the size, since another may appear."""
        self.items: list[tuple[dict[Any, Any], Any, str]] = []
        self.attributes: list[tuple[Any, str, str]] = []
        self.tensors: list[tuple[Tensor, str]] = []
        self.buffers: list[tuple[Any, str]] = []
        """Arrays, and tensors that are not dense."""
        self.structure: list[Any] = []
        self.obstacle: str | None = None

        self._ran = {id(code) for code, _ in reach.code.values()}
        self._names: set[str] = set()
        self.seen: dict[int, Any] = {}
        self._queue: deque[tuple[Any, str]] = deque([(step, _STEP)])
        self._queue += [(value, type(value).__name__) for value in arguments]
        named: dict[tuple[int, str], dict[str, Any]] = {}
        for code, names in reach.code.values():
            self._names.update(code.co_names, (c for c in code.co_consts if type(c) is str))
            named.update(((id(names), name), names) for name in _globals(code) if name in names)
        for (_, name), names in named.items():
            self._item(names, name, name)
        imported = {name for code, _ in reach.code.values() for name in _operands(code, _IMPORT)}
        self._queue += [(sys.modules.get(name), name) for name in imported]
        self._queue += [(hooks, "a global hook") for hooks in _GLOBAL_HOOKS]
        self._drain()
        self._queue += [(value, type(value).__name__) for value in reach.objects.values()]
        self._drain()

    def _drain(self) -> None:
        while self._queue:
            value, name = self._queue.popleft()
            if id(value) not in self.seen and not trees.is_value(value):
                if len(self.seen) + len(self._queue) > _MAX_OBJECTS:
                    self.obstacle = reasons.TOO_MUCH_STATE
                    self._queue.clear()
                    return
                self.seen[id(value)] = value
                self._visit(value, name)

    def _item(self, owner: dict[Any, Any], key: Any, name: str) -> None:
        self.items.append((owner, key, name))
        self._queue.append((owner.get(key), name))

    def _some_fields(self, fields: dict[str, Any], keys: Iterable[str], name: str) -> None:
        self.growing.append((fields, name))
        for key in keys:
            self._item(fields, key, f"{name}.{key}")

    def _attribute(self, owner: Any, key: str, name: str) -> None:
        with suppress(ValueError):  # a cell whose variable is not bound yet
            self._queue.append((getattr(owner, key, None), name))
            self.attributes.append((owner, key, name))

    def _visit(self, value: Any, name: str) -> None:
        cls = type(value)
        if issubclass(cls, Tensor):
            self._tensor(value, name)
        elif cls is FunctionType:
            self._function(value, name)
        elif cls in (MethodType, BuiltinFunctionType):
            owner = type(value.__self__).__name__ if name == _STEP else name
            self._queue += [(value.__self__, owner), (getattr(value, "__func__", None), name)]
        elif issubclass(cls, partial):
            self._queue += [(part, name) for part in (value.func, value.args, value.keywords)]
        elif issubclass(cls, ModuleType):
            if not is_library(value.__name__):
                self._some_fields(vars(value), self._names & vars(value).keys(), name)
        elif issubclass(cls, type):
            self._class(value)
        elif cls is weakref.ref:
            self._queue.append((value(), name))
        elif issubclass(cls, (np.ndarray, bytearray)):
            self.buffers.append((value, name))
        elif issubclass(cls, (Iterator, *_GENERATORS)):
            self.obstacle = reasons.OPAQUE.format(name=name)
        elif issubclass(cls, torch.amp.GradScaler) and value.is_enabled():
            self.obstacle = reasons.SCALER.format(name=name)
        elif cls.__module__.startswith(_STRUCTURE):
            self.structure.append(value)
        elif issubclass(cls, torch.nn.Module) or not cls.__module__.startswith(_MACHINERY):
            self._contents(value, name)
            self._object(value, name)

    def _tensor(self, tensor: Tensor, name: str) -> None:
        if trees.is_dense(tensor):
            self.tensors.append((tensor, name))
            if tensor.requires_grad and tensor.is_leaf:
                for key in ("_backward_hooks", "_post_accumulate_grad_hooks"):
                    self._attribute(tensor, key, f"a hook of {name}")
        else:
            self.buffers.append((tensor, name))
        if vars(tensor):
            self._object(tensor, name)

    def _function(self, function: FunctionType, name: str) -> None:
        code, is_users = function.__code__, not is_library(function.__globals__.get("__name__"))
        is_wrapper = not is_users and "__wrapped__" in vars(function)
        if is_wrapper:
            self._queue.append((vars(function)["__wrapped__"], name))
        elif not is_users or id(code) in self._ran:
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._attribute(cell, "cell_contents", variable)
            self._queue += [(function.__defaults__, name), (function.__kwdefaults__, name)]
        if is_users or is_wrapper:
            fields = vars(function)
            self._some_fields(fields, self._names & fields.keys(), function.__name__)

    def _class(self, cls: type) -> None:
        self._queue += [(base, "") for base in cls.__bases__]
        if is_library(cls.__module__):
            return
        for key, member in vars(cls).items():
            name = f"{cls.__name__}.{key}"
            if isinstance(member, classmethod | staticmethod):
                self._queue.append((member.__func__, name))
            elif isinstance(member, property):
                self._queue.append((member.fget, name))
            elif type(member) is FunctionType:
                self._queue.append((member, name))
                if key in self._names or id(member.__code__) in self._ran:
                    self._attribute(cls, key, name)
            elif key in self._names and not hasattr(type(member), "__get__"):
                self._attribute(cls, key, name)

    def _contents(self, value: Any, name: str) -> None:
        if isinstance(value, dict):
            self.containers.append((value, name))
            for key, item in dict.items(value):
                self._queue += [(key, name), (item, item_name(name, key))]
        elif isinstance(value, list | tuple | set | frozenset | deque):
            if not isinstance(value, tuple | frozenset):
                self.containers.append((value, name))
            self._queue += [(item, f"{name}[{i}]") for i, item in enumerate(value)]

    def _object(self, value: Any, name: str) -> None:
        cls = type(value)
        self._queue.append((cls, name))
        takes_all = (
            isinstance(value, Mapping | MutableSequence)
            or any(package(base.__module__) in FRAMEWORKS for base in cls.__mro__)
            or not _REFLECTION.isdisjoint(self._names)
        )
        for base in cls.__mro__:
            if "__slots__" in vars(base):
                for key, member in vars(base).items():
                    if type(member) is MemberDescriptorType and (takes_all or key in self._names):
                        self._attribute(value, key, f"{name}.{key}")
        try:
            fields = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        if not takes_all:
            shadowed = (key for key in self._names if key in fields or hasattr(cls, key))
            self._some_fields(fields, shadowed, name)
        elif fields:
            self.namespaces.append((fields, name))
            self._queue += [(item, field_name(name, key)) for key, item in fields.items()]
        elif not isinstance(value, dict):  # each module has a dozen of those, for its hooks
            self.growing.append((fields, name))


_TRANSPARENT = frozenset(("_modules", "_parameters", "_buffers", "_store", "_mapping"))


def field_name(owner: str, key: str) -> str:
    return owner if key in _TRANSPARENT else f"{owner}.{key}"


def item_name(owner: str, key: Any) -> str:
    return f"{owner}[{key!r}]" if trees.is_value(key) else f"{owner}[...]"
