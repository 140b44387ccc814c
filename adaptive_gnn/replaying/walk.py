"""Finds the places from which a step can read Python state.

The walk starts at the step, its arguments and the globals that its code names. Of a framework's
objects it takes every attribute. Of others it takes those that the code which ran mentions, so that
a trainer's log of losses does not count as part of its step. Anything on the way whose state cannot
be compared bars a capture, unless it lies behind an attribute that no code has mentioned.
"""

from __future__ import annotations

import builtins
import gc
import importlib
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.replaying import buffers, mentions, namespaces, native, reasons, trees
from adaptive_gnn.replaying.libraries import Libraries
from adaptive_gnn.replaying.namespaces import Namespace
from adaptive_gnn.replaying.origins import FRAMEWORKS, OURS, is_library, is_machinery, package
from adaptive_gnn.replaying.reach import Reach

MISSING: Any = object()
_STEP = "step"
_MAX_OBJECTS = 100_000
MAX_COMPARED_BYTES = 2**21
"""Of all arrays together. Comparing more takes about as long as a small step does eagerly."""
_FEW_BYTES = 2**12
"""So many are compared even where nothing mentions them."""
_STRUCTURE = ("adaptive_gnn.graph", "adaptive_gnn.structure", "dgl.heterograph_index")
"""Objects of these modules never change, but for what they cache."""
_CACHED_FUNCTION = type(cache(len))
_HOLDERS: tuple[type, ...] = (
    *(MappingProxyType, type({}.keys()), type({}.values()), type({}.items()), slice),
    *(property, staticmethod, classmethod, MethodWrapperType, _CACHED_FUNCTION),
)
"""C types that do no more than hold other objects."""
_INDIRECT_CALLS = frozenset(("map", "filter", "starmap", "iter", "reduce", "partial"))
"""A profiler is not told of the C functions that these call."""
_GLOBAL_HOOKS = [
    hooks
    for module in ("torch.nn.modules.module", "torch.optim.optimizer")
    for name, hooks in vars(importlib.import_module(module)).items()
    if name.startswith("_global_") and isinstance(hooks, dict)
]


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
        self.readings: list[tuple[Callable[[], Any], str]] = []
        """What can be asked for, and not assigned."""
        self.tensors: list[tuple[Tensor, str]] = []
        self.summaries: list[tuple[Callable[[], Any], str]] = list(reach.readings.values())
        """They describe arrays, tensors that are not dense and the like, anew on each call."""
        self.structure: list[Any] = []
        self.obstacle: str | None = None
        self.doubt: str | None = None
        """An obstacle that is reported for want of a more telling one."""
        self.seen: dict[int, Any] = {}

        mentioned = [(mentions.of(code), fields) for code, fields in reach.code.values()]
        self.names: set[str] = set().union(*(found.names for found, _ in mentioned))
        self._takes_any_name = any(found.computes_attributes for found, _ in mentioned)
        self._libraries = Libraries(reach, None if self._takes_any_name else self.names)
        self._ran = {id(code) for code, _ in reach.code.values()}
        self._found_code: set[int] = set()
        self._classes: list[Namespace] = []
        self._compared_bytes = 0
        self._weakly_held: list[tuple[Any, str]] = []
        self._is_mentioned = True
        self._unmentioned: list[tuple[Any, str]] = []
        self._queue: deque[tuple[Any, str]] = deque([(step, _STEP)])
        self._queue += [(value, type(value).__name__) for value in arguments]
        self._globals(mentioned)
        self._queue += [(hooks, "a global hook") for hooks in _GLOBAL_HOOKS]
        self._walk(reach)
        self.spaces = [*self._libraries.spaces.values(), *self._classes]
        """Modules and classes."""

    def _globals(self, mentioned: list[tuple[mentions.Mentions, dict[str, Any]]]) -> None:
        named: dict[tuple[int, str], dict[str, Any]] = {}
        for found, fields in mentioned:
            keys = _public(fields) if found.computes_globals else ()
            named.update(((id(fields), key), fields) for key in (*found.globals, *keys))
            if found.computes_globals:
                self.growing.append((fields, "globals()"))
            for name in found.imports:
                self._queue += [(module, name) for module in _imported(name, fields)]
        for (_, key), fields in named.items():
            self._item(fields, key, key)
            if key not in fields and not callable(value := vars(builtins).get(key)):
                self._queue.append((value, key))

    def _walk(self, reach: Reach) -> None:
        self._drain()
        unheld = [name for value, name in self._weakly_held if id(value) not in self.seen]
        self._weakly_held = []
        if unheld:  # to watch it is to hold it, which would change what the step finds
            self._distrust(unheld[0])
            return
        self._queue += [(value, type(value).__name__) for value in reach.objects.values()]
        self._drain()
        self._is_mentioned = False
        self._queue += [*self._unmentioned, *self._weakly_held]
        self._drain()
        self.containers += [t for key, t in self._libraries.tables.items() if key not in self.seen]
        self._weakly_held = self._unmentioned = []
        self._is_mentioned = True
        self._check_closures([code for code, _ in reach.code.values()])

    def _check_closures(self, ran: list[CodeType]) -> None:
        """The variables of a function are in sight if the walk met it, or the step made it."""
        made = {id(inner) for code in ran for inner in code.co_consts}
        made |= self._found_code | self._libraries.deputies
        for code in ran:
            if id(code) not in made and set(code.co_freevars) - {"__class__"}:
                self._distrust(f"the closure of {code.co_name}()")

    def _drain(self) -> None:
        while self._queue or self._libraries.roots:
            value, name = self._queue.popleft() if self._queue else self._libraries.roots.pop()
            if issubclass(type(value), type) and native.is_foreign_class(value):
                self._distrust(name)
            if id(value) not in self.seen and not _is_plain(value):
                if len(self.seen) + len(self._queue) > _MAX_OBJECTS:
                    self.obstacle = reasons.TOO_MUCH_STATE
                    self._queue.clear()
                    return
                self.seen[id(value)] = value
                self._visit(value, name)

    def _distrust(self, name: str, reason: str = reasons.HIDDEN_STATE) -> None:
        if self._is_mentioned:
            self.doubt = self.doubt or reason.format(name=name)

    def _follow(self, value: Any, name: str, is_mentioned: bool = True) -> None:
        is_later = self._is_mentioned and not is_mentioned
        (self._unmentioned if is_later else self._queue).append((value, name))

    def _item(self, owner: dict[Any, Any], key: Any, name: str) -> None:
        self.items.append((owner, key, name))
        self._follow(owner.get(key), name)

    def _some_fields(self, fields: dict[str, Any], keys: Iterable[str], name: str) -> None:
        self.growing.append((fields, name))
        for key in keys:
            self._item(fields, key, f"{name}.{key}")

    def _named(self, fields: Mapping[str, Any]) -> set[str]:
        return {*(self.names & fields.keys()), *(_public(fields) if self._takes_any_name else ())}

    def _attribute(self, owner: Any, key: str, name: str, is_mentioned: bool = True) -> None:
        with suppress(ValueError):  # a cell whose variable is not bound yet
            self._follow(getattr(owner, key, None), name, is_mentioned)
            self.attributes.append((owner, key, name))

    def _visit(self, value: Any, name: str) -> None:
        cls = type(value)
        if issubclass(cls, Tensor):
            self._tensor(value, name)
        elif cls is FunctionType:
            self._function(value, name)
        elif cls is MethodType or issubclass(cls, BuiltinFunctionType):
            self._method(value, name)
        elif issubclass(cls, partial):
            self._check_unseen_call(value.func, name)
            self._queue += [(part, name) for part in (value.func, value.args, value.keywords)]
        elif issubclass(cls, ModuleType):
            self._module(value, name)
        elif issubclass(cls, type):
            self._class(value)
        elif issubclass(cls, weakref.ref):
            self._weak_reference(value, name)
        elif cls in weakref.ProxyTypes or value is sys.modules:
            self._distrust(name)
        elif issubclass(cls, _HOLDERS):
            self._holder(value, name)
        elif cls is ContextVar:
            self.readings.append((partial(_value_of, value), name))
            self._follow(_value_of(value), name)
        elif issubclass(cls, threading.local):
            self._thread_local(value, name)
        elif issubclass(cls, torch.amp.GradScaler) and value.is_enabled():
            self.obstacle = reasons.SCALER.format(name=name)
        elif str(cls.__module__).startswith(_STRUCTURE):
            self.structure.append(value)
        elif not native.is_watched_in_use(value):
            self._instance(value, name)

    def _instance(self, value: Any, name: str) -> None:
        cls: Any = type(value)
        if issubclass(cls, (Iterator, np.random.Generator, np.random.RandomState)):
            self._distrust(name, reasons.OPAQUE)
        elif native.hides_state(cls):
            self._buffer(value, name)
        elif issubclass(cls, torch.nn.Module) or not is_machinery(cls.__module__):
            self._contents(value, name)
            self._object(value, name)

    def _buffer(self, value: Any, name: str) -> None:
        size = buffers.size(value)
        if size is None:
            if not (callable(value) and package(getattr(value, "__module__", "")) == "numpy"):
                self._distrust(name)
        elif self._is_mentioned or size <= _FEW_BYTES:
            self._compared_bytes += size
            if self._compared_bytes > MAX_COMPARED_BYTES:
                self._distrust(name, reasons.LARGE_ARRAY)
                return
            self.summaries.append((partial(buffers.content, value), name))
            if isinstance(value, np.ndarray) and value.dtype == object:
                self._follow(list(np.asarray(value).flat), name)
            if type(value) is not np.ndarray:
                self._object(value, name)

    def _tensor(self, tensor: Tensor, name: str) -> None:
        if trees.is_dense(tensor):
            self.tensors.append((tensor, name))
            if tensor.requires_grad and tensor.is_leaf:
                for key in ("_backward_hooks", "_post_accumulate_grad_hooks"):
                    self._attribute(tensor, key, f"a hook of {name}")
        else:
            self.summaries.append((partial(_describe_tensor, tensor), name))
        if "_version" in self.names and not tensor.is_inference():
            self.summaries.append((partial(getattr, tensor, "_version"), f"{name}._version"))
        if vars(tensor) or self._takes_any_name or {"getattr", "hasattr"} & self.names:
            self._object(tensor, name)
        else:
            self._class_of_something(type(tensor))

    def _function(self, function: FunctionType, name: str) -> None:
        code, is_users = function.__code__, not is_library(function.__globals__.get("__name__"))
        is_wrapper = not is_users and "__wrapped__" in vars(function)
        if is_wrapper:
            self._follow(vars(function)["__wrapped__"], name)
            if package(function.__globals__.get("__name__")) == "functools":  # singledispatch
                self._follow(vars(function).get("registry"), name)
        elif not is_users or id(code) in self._ran:
            self._found_code.add(id(code))
            is_ours = package(function.__globals__.get("__name__")) in OURS
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._attribute(cell, "cell_contents", variable, not is_ours)
            for key in ("__code__", "__defaults__", "__kwdefaults__") if is_users else ():
                self._attribute(function, key, f"{function.__name__}.{key}")
        if is_users or is_wrapper or not self.names.isdisjoint(vars(function)):
            fields = vars(function)
            self._some_fields(fields, self._named(fields), function.__name__)

    def _method(self, method: Any, name: str) -> None:
        owner = method.__self__
        if name == _STEP or not _INDIRECT_CALLS.isdisjoint(self.names):
            self._check_unseen_call(method, name)
        if type(method) is MethodType:
            self._follow(method.__func__, name, type(method.__func__) is FunctionType)
        elif isinstance(owner, ModuleType) or method.__module__ is not None:
            return
        self._follow(owner, type(owner).__name__ if name == _STEP else name)

    def _check_unseen_call(self, function: Any, name: str) -> None:
        if isinstance(function, BuiltinFunctionType) and not native.is_safe(function):
            self._distrust(name)

    def _module(self, module: ModuleType, name: str) -> None:
        fields = vars(module)
        if not is_library(fields.get("__name__")):
            self._some_fields(fields, self._named(fields), name)
        elif package(fields["__name__"]) not in OURS:
            self._libraries.add_module(fields, is_users_to_read=True)
            for key in self.names & fields.keys():
                self._follow(fields[key], f"{name}.{key}")

    def _class_of_something(self, cls: type) -> None:
        """As against a class that the step has in hand, and may call."""
        if id(cls) not in self.seen:
            self.seen[id(cls)] = cls
            self._class(cls)

    def _class(self, cls: type) -> None:
        for other in (*cls.__bases__, type(cls)):
            self._class_of_something(other)
        members = vars(cls).copy()
        if is_library(cls.__module__):
            self._libraries.add_class(cls)
            for key in self.names & members.keys():
                if not key.startswith("__") and not hasattr(type(members[key]), "__get__"):
                    self._follow(members[key], f"{cls.__name__}.{key}")
            return
        names = None if self._takes_any_name else self.names | self._libraries.names
        space = Namespace(namespaces.of_class(cls), cls.__name__, names)
        self._classes.append(space)
        named = self._named(members) - {"_abc_impl"}
        for key, member in members.items():
            name = f"{cls.__name__}.{key}"
            if hasattr(type(member), "__get__") or callable(member):
                is_python = isinstance(member, (FunctionType, *_HOLDERS))
                self._follow(member, name, is_python or key in named)
            elif key in named:
                space.ignored |= {key}  # as an attribute, its assignment can be repeated
                self._attribute(cls, key, name)

    def _weak_reference(self, reference: weakref.ref[Any], name: str) -> None:
        if (target := reference()) is None:
            return
        if self._is_mentioned:
            self._weakly_held.append((target, name))
        else:
            self._follow(target, name)

    def _holder(self, holder: Any, name: str) -> None:
        """A cached function holds its table of results, among other things."""
        own_fields = getattr(holder, "__dict__", None)
        if type(holder) is _CACHED_FUNCTION and package(holder.__module__) in FRAMEWORKS:
            return
        parts = [part for part in gc.get_referents(holder) if part is not own_fields]
        self._queue += [(part, name) for part in parts if not _is_constant_class(part)]

    def _thread_local(self, local: threading.local, name: str) -> None:
        """Its attributes are those of the thread that asks."""
        self._class_of_something(type(local))
        self.summaries.append((lambda: set(vars(local)), name))
        for key in self._named(vars(local)) | (self._libraries.names & vars(local).keys()):
            self._attribute(local, key, f"{name}.{key}")

    def _contents(self, value: Any, name: str) -> None:
        if isinstance(value, dict):
            self.containers.append((value, name))
            for key, item in dict.items(value):
                self._queue += [(key, name), (item, item_name(name, key))]
            if isinstance(value, defaultdict):
                self._follow(value.default_factory, name)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            if not isinstance(value, tuple | frozenset):
                self.containers.append((value, name))
            self._queue += [(item, f"{name}[{i}]") for i, item in enumerate(value)]

    def _object(self, value: Any, name: str) -> None:
        cls = type(value)
        self._class_of_something(cls)
        homes = {package(base.__module__) for base in cls.__mro__}
        is_container = isinstance(value, Mapping | MutableSequence)
        takes_all = is_container or self._takes_any_name or not homes.isdisjoint(FRAMEWORKS)
        inherited = self._libraries.names_by_module
        names = self.names.union(*(inherited.get(base.__module__, ()) for base in cls.__mro__))

        def is_mentioned(key: str, item: Any) -> bool:
            if key in self.names:
                return True
            is_private = is_library(cls.__module__) and str(key).startswith("_")
            if package(cls.__module__) in OURS or (is_private and type(item) is weakref.ref):
                return False
            may_be_computed = self._takes_any_name and not is_private
            return is_container or may_be_computed or key in self._libraries.names

        if not native.is_constant(cls):
            self.attributes.append((value, "__class__", f"the class of {name}"))
        for base in cls.__mro__:
            for key, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is MemberDescriptorType and (takes_all or key in names):
                    self._attribute(value, key, f"{name}.{key}", is_mentioned(key, None))
        try:
            fields = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        if not is_library(cls.__module__):
            self.attributes.append((value, "__dict__", f"vars({name})"))
        if not takes_all:
            self._some_fields(fields, [k for k in names if k in fields or hasattr(cls, k)], name)
        elif fields:
            self.namespaces.append((fields, name))
            for key, item in fields.items():
                self._follow(item, field_name(name, key), is_mentioned(key, item))
        elif not isinstance(value, dict):  # each module has a dozen of those, for its hooks
            self.growing.append((fields, name))


def _is_plain(value: Any) -> bool:
    """A member of the user's enum is a value, and yet can have attributes."""
    return trees.is_value(value) and is_library(type(value).__module__)


def _is_constant_class(value: Any) -> bool:
    return isinstance(value, type) and native.is_constant(value)


def _public(fields: Mapping[str, Any]) -> list[str]:
    return [key for key in list(fields) if not str(key).startswith("__")]


def _imported(name: str, fields: dict[str, Any]) -> Iterator[ModuleType]:
    """What an import statement can mean in the module with these globals, be it relative."""
    parents = str(fields.get("__package__") or "").split(".")
    relative = (".".join((*parents[:n], name)).strip(".") for n in range(len(parents) + 1))
    return filter(None, map(sys.modules.get, (*relative, package(name))))


def _value_of(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _describe_tensor(tensor: Tensor) -> Any:
    """An edit may give a sparse tensor new memory."""
    with torch._C.DisableTorchFunctionSubclass():
        is_edited_in_place = tensor.layout is torch.strided or tensor.is_inference()
        return type(tensor), tensor.requires_grad, is_edited_in_place or tensor._version


_TRANSPARENT = frozenset(("_modules", "_parameters", "_buffers", "_store", "_mapping"))


def field_name(owner: str, key: str) -> str:
    return owner if key in _TRANSPARENT else f"{owner}.{key}"


def item_name(owner: str, key: Any) -> str:
    return f"{owner}[{key!r}]" if trees.is_value(key) else f"{owner}[...]"
