"""The state in functions, classes and modules, for the walk."""

from __future__ import annotations

import builtins
import gc
import sys
from collections.abc import Iterator
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

from torch.utils._config_module import ConfigModule

from adaptive_gnn.replaying import namespaces, native
from adaptive_gnn.replaying.namespaces import Namespace
from adaptive_gnn.replaying.origins import FRAMEWORKS, OURS, is_library, package
from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.relevance import public
from adaptive_gnn.replaying.trail import STEP, Trail

_CACHED_FUNCTION = type(cache(len))
HOLDERS: tuple[type, ...] = (
    *(MappingProxyType, type({}.keys()), type({}.values()), type({}.items()), slice),
    *(property, staticmethod, classmethod, MethodWrapperType, _CACHED_FUNCTION),
)
"""C types that do no more than hold other objects."""
_INDIRECT_CALLS = frozenset(("map", "filter", "starmap", "iter", "reduce", "partial"))
"""Functions that call others, and tell no profiler if those are written in C."""


class Definitions:
    def __init__(self, trail: Trail, reach: Reach) -> None:
        self._trail, self._found, self._relevance = trail, trail.found, trail.relevance
        self._names, self._libraries = trail.relevance.names, trail.relevance.libraries
        self._ran = {id(code) for code, _ in reach.code.values()}
        self._found_code: set[int] = set()

    def named_globals(self) -> None:
        named: dict[tuple[int, str], dict[str, Any]] = {}
        for found, fields in self._relevance.mentions:
            keys = public(fields) if found.computes_globals else ()
            named.update(((id(fields), key), fields) for key in (*found.globals, *keys))
            if found.computes_globals:
                self._found.growing.append((fields, "globals()"))
            for name in found.imports:
                self._trail.queue += [(module, name) for module in _imported(name, fields)]
        for (_, key), fields in named.items():
            self._trail.item(fields, key, key)
            if key not in fields and not callable(value := vars(builtins).get(key)):
                self._trail.queue.append((value, key))

    def check_closures(self, ran: list[CodeType]) -> None:
        """The variables of a function are in sight if the walk met it, or the step made it."""
        made = {id(inner) for code in ran for inner in code.co_consts}
        made |= self._found_code | self._libraries.deputies
        for code in ran:
            if id(code) not in made and set(code.co_freevars) - {"__class__"}:
                self._trail.distrust(f"the closure of {code.co_name}()")

    def function(self, function: FunctionType, name: str) -> None:
        code, is_users = function.__code__, not is_library(function.__globals__.get("__name__"))
        is_wrapper = not is_users and "__wrapped__" in vars(function)
        if is_wrapper:
            self._trail.follow(vars(function)["__wrapped__"], name)
            if package(function.__globals__.get("__name__")) == "functools":  # singledispatch
                self._trail.follow(vars(function).get("registry"), name)
        elif not is_users or id(code) in self._ran:
            self._found_code.add(id(code))
            is_ours = package(function.__globals__.get("__name__")) in OURS
            for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._trail.attribute(cell, "cell_contents", variable, not is_ours)
            for key in ("__code__", "__defaults__", "__kwdefaults__") if is_users else ():
                self._trail.attribute(function, key, f"{function.__name__}.{key}")
        if is_users or is_wrapper or not self._names.isdisjoint(vars(function)):
            self._own_fields(function, function.__name__)

    def bound(self, function: partial[Any], name: str) -> None:
        self._check_unseen_call(function.func, name)
        self._trail.queue += [(p, name) for p in (function.func, function.args, function.keywords)]
        self._own_fields(function, name)

    def _own_fields(self, function: Any, name: str) -> None:
        self._trail.some_fields(vars(function), self._relevance.named(vars(function)), name)
        for key in self._names & {"__name__", "__qualname__", "__doc__"}:
            self._trail.attribute(function, key, f"{name}.{key}")

    def method(self, method: Any, name: str) -> None:
        owner = method.__self__
        if name == STEP or not _INDIRECT_CALLS.isdisjoint(self._names):
            self._check_unseen_call(method, name)
        if type(method) is MethodType:
            self._trail.follow(method.__func__, name, type(method.__func__) is FunctionType)
        elif isinstance(owner, ModuleType) or method.__module__ is not None:
            return
        self._trail.follow(owner, type(owner).__name__ if name == STEP else name)

    def _check_unseen_call(self, function: Any, name: str) -> None:
        if isinstance(function, BuiltinFunctionType) and not native.is_safe(function):
            self._trail.distrust(name)

    def module(self, module: ModuleType, name: str) -> None:
        fields = vars(module)
        if not is_library(fields.get("__name__")):
            self._trail.some_fields(fields, self._relevance.named(fields), name)
        elif package(fields["__name__"]) not in OURS:
            self._libraries.add_module(fields, is_users_to_read=True)
            for key in self._names & fields.keys():
                self._trail.follow(fields[key], f"{name}.{key}")
            if isinstance(module, ConfigModule):  # such as torch._dynamo.config
                for key in self._names & fields["_config"].keys():
                    self._trail.attribute(module, key, f"{name}.{key}")

    def class_of_something(self, cls: type) -> None:
        """Watches an object's class, which the step does not have in hand and so cannot call."""
        if id(cls) not in self._found.seen:
            self._found.seen[id(cls)] = cls
            self.class_(cls)

    def class_(self, cls: type) -> None:
        for other in (*cls.__bases__, type(cls)):
            self.class_of_something(other)
        members = vars(cls).copy()
        if is_library(cls.__module__):
            self._libraries.add_class(cls)
            for key in self._names & members.keys():
                if not key.startswith("__") and not hasattr(type(members[key]), "__get__"):
                    self._trail.follow(members[key], f"{cls.__name__}.{key}")
            return
        names = None if self._relevance.takes_any_name else self._names | self._libraries.names
        space = Namespace(namespaces.of_class(cls), cls.__name__, names)
        self._found.spaces.append(space)
        named = self._relevance.named(members) - {"_abc_impl"}
        for key, member in members.items():
            name = f"{cls.__name__}.{key}"
            if hasattr(type(member), "__get__") or callable(member):
                is_python = isinstance(member, (FunctionType, *HOLDERS))
                self._trail.follow(member, name, is_python or key in named)
            elif key in named:
                space.ignored |= {key}  # as an attribute, its assignment can be repeated
                self._trail.attribute(cls, key, name)

    def holder(self, holder: Any, name: str) -> None:
        """Follows what one of ``HOLDERS`` holds, such as a cached function's table of results."""
        own_fields = getattr(holder, "__dict__", None)
        if type(holder) is _CACHED_FUNCTION and package(holder.__module__) in FRAMEWORKS:
            return
        parts = [part for part in gc.get_referents(holder) if part is not own_fields]
        self._trail.queue += [(part, name) for part in parts if not _is_constant_class(part)]
        if type(holder) is _CACHED_FUNCTION:
            self._own_fields(holder, name)
            if holder.cache_info().maxsize:
                self._found.summaries.append((partial(_cached_results, holder, parts), name))


def _is_constant_class(value: Any) -> bool:
    return isinstance(value, type) and native.is_constant(value)


def _imported(name: str, fields: dict[str, Any]) -> Iterator[ModuleType]:
    """What an import statement can mean in the module with these globals, be it relative."""
    parents = str(fields.get("__package__") or "").split(".")
    relative = (".".join((*parents[:n], name)).strip(".") for n in range(len(parents) + 1))
    return filter(None, map(sys.modules.get, (*relative, package(name))))


def _cached_results(function: Any, held: list[Any]) -> set[tuple[int, int]]:
    """Keys and results, by addresses that ``held`` keeps from being reused.

    The table of a full cache does not show them: a new result takes over the entry that it evicts.
    """
    parts = gc.get_referents(function)[1:]  # a key, a result and the entry's class, over and over
    end = 3 * function.cache_info().currsize
    return set(zip(map(id, parts[:end:3]), map(id, parts[1:end:3]), strict=False))
