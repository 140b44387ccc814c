"""Finds the modules and classes of libraries whose attributes a step can read."""

from __future__ import annotations

import builtins
import sys
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from adaptive_gnn.replaying import mentions, namespaces, native
from adaptive_gnn.replaying.namespaces import Namespace
from adaptive_gnn.replaying.origins import FRAMEWORKS, OURS, is_library, is_machinery, package
from adaptive_gnn.replaying.reach import Reach

_PLUMBING = (
    *("torch._library", "torch._ops", "torch.ops", "torch._dynamo", "torch._compile"),
    *("torch._jit_internal", "torch.fx.traceback", "torch.profiler", "torch.autograd.profiler"),
)
"""No result depends on these, and each module that is watched costs every replay some time."""
_NUMERICAL = FRAMEWORKS | {"math"}
"""What counts of the modules that a framework imports."""
_TYPING = ("typing", "abc", "collections.abc")


class Libraries:
    """What to watch of the libraries that ran. ``users_names`` is None for any name."""

    def __init__(self, reach: Reach, users_names: set[str] | None) -> None:
        self.names: set[str] = set()
        """Those that the code of libraries mentions."""
        self.names_by_module: dict[str, set[str]] = {}
        self.spaces: dict[int, Namespace] = {}
        self.tables: dict[int, tuple[Any, str]] = {}
        """Lists and sets, and dicts that are empty."""
        self.roots: list[tuple[Any, str]] = []
        """What needs a walk: the user's objects that a library holds, and per-thread state."""
        self.deputies: set[int] = set()
        """The code of functions that were put in the place of our own, and count as ours."""
        self._users_names = users_names
        for code, fields in reach.library_code.values():
            names = mentions.names_in(code)
            self.names |= names
            self.names_by_module.setdefault(fields.get("__name__", ""), set()).update(names)
        self._any_names = None if users_names is None else self.names | users_names
        self._all_known = self.names.union(users_names or ())
        for code, fields in reach.library_code.values():
            self._follow(fields, code.co_names, set())
        self.add_module(vars(builtins))

    def add_module(self, fields: dict[str, Any], is_users_to_read: bool = False) -> None:
        name = fields.get("__name__", "")
        if package(name) in OURS or (id(fields) in self.spaces and not is_users_to_read):
            return
        self.spaces[id(fields)] = Namespace(fields, name, self._counted(name, is_users_to_read))
        if isinstance(inner := fields.get("m"), ModuleType):  # torch.backends wraps its modules
            self.add_module(vars(inner), is_users_to_read)

    def add_class(self, cls: type) -> None:
        for base in cls.__mro__:
            fields = namespaces.of_class(base)
            if id(fields) in self.spaces or native.is_constant(base) or base.__module__ in _TYPING:
                continue
            if is_library(base.__module__):
                names = self._counted(base.__module__, True)
                self.spaces[id(fields)] = Namespace(fields, base.__name__, names)
                self._take_users(fields, self._all_known, base.__name__)

    def _counted(self, module: str, is_users_to_read: bool) -> set[str] | None:
        if not _holds_settings(module):
            return self._users_names or set()
        return self._any_names if is_users_to_read else self._all_known

    def _take_users(self, fields: dict[str, Any], names: set[str], title: str) -> None:
        for key, value in fields.copy().items():
            if (key in names or str(key).startswith("__")) and _is_users(value):
                self.roots.append((value, f"{title}.{key}"))

    def _follow(self, fields: dict[str, Any], names: Iterable[str], seen: set[int]) -> None:
        """From a module to what one function names in it, and on to the modules among that."""
        module = fields.get("__name__", "")
        if str(module).startswith(_PLUMBING):
            return
        seen.add(id(fields))
        self.add_module(fields)
        holds_settings = _holds_settings(module)
        for key in fields.keys() & names:
            value, title = fields[key], f"{module}.{key}"
            cls = type(value)
            if issubclass(cls, ModuleType):
                inner = vars(value).get("__name__")
                is_followed = package(inner) in _NUMERICAL or package(module) not in FRAMEWORKS
                if id(vars(value)) not in seen and is_library(inner) and is_followed:
                    self._follow(vars(value), names, seen)
            elif _is_users(value):
                if package(module) in OURS and cls is FunctionType:
                    self.deputies.add(id(value.__code__))
                else:
                    self.roots.append((value, title))
            elif not holds_settings or value is sys.modules:
                continue
            elif issubclass(cls, type):
                self.add_class(value)
            elif issubclass(cls, threading.local | ContextVar):
                self.roots.append((value, title))
            elif cls is dict and value:
                self.spaces.setdefault(id(value), Namespace(value, title, None))
            elif issubclass(cls, dict | list | set):
                self.tables[id(value)] = value, title


def _holds_settings(module: Any) -> bool:
    """Whether its data is watched, and not only its functions and what the user's code names."""
    return not (
        str(module).startswith(_PLUMBING) or is_machinery(module) or package(module) in OURS
    )


def _is_users(value: Any) -> bool:
    value = value.__func__ if type(value) in (staticmethod, classmethod) else value
    if type(value) is FunctionType:
        return not is_library(value.__globals__.get("__name__"))
    return not is_library((value if issubclass(type(value), type) else type(value)).__module__)
