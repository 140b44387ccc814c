"""The C functions and C types that are known to hide nothing from a replay's guards.

Whatever is not listed may keep state, read the world or launch kernels unseen.
"""

from __future__ import annotations

import datetime
import io
import os
import random
import re
import struct
import sys
import types
from collections import OrderedDict, defaultdict, deque
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.replaying.origins import FRAMEWORKS, package

_PURE_MODULES = frozenset(
    (
        *("builtins", "math", "cmath", "_operator", "operator", "itertools", "_functools", "_abc"),
        *("collections", "_collections", "_heapq", "_bisect", "_struct", "array", "re", "_sre"),
        *("_string", "_json", "_codecs", "unicodedata", "_statistics", "_typing", "typing"),
        *("types", "_warnings"),
    )
)
_PURE_FUNCTIONS = frozenset(
    (
        *(("sys", name) for name in ("exc_info", "exception", "intern")),
        *(("_contextvars", name) for name in ("get", "set", "reset")),
        *((system, name) for system in ("posix", "nt") for name in ("fspath", "_path_normpath")),
    )
)
_IMPURE_NAMES = frozenset(
    (
        *("print", "input", "open", "exec", "eval", "breakpoint", "__import__"),
        *("warn", "warn_explicit", "fromfile", "tofile", "dump", "__subclasses__"),
    )
)
_RAW_MEMORY = frozenset(("data_ptr", "untyped_storage", "tolist", "numpy"))
_SYSTEM = frozenset(("posix", "nt", "_socket"))
_MEMORY_QUERY = re.compile("memory|memgetinfo|emptycache", re.IGNORECASE)
_TORCH_STATE = (torch.Generator, torch.Event, torch._C._CudaEventBase)
_TORCH_HOLDERS = (
    torch.jit.ScriptModule,
    torch.ScriptMethod,
    torch.ScriptObject,
    torch.UntypedStorage,
)

_CONTAINERS = (dict, OrderedDict, defaultdict, list, tuple, set, frozenset, deque)
_IMMUTABLE = (
    *(int, float, complex, str, bytes, range, re.Pattern, struct.Struct),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone),
    *(types.CodeType, types.GenericAlias, types.UnionType, types.GetSetDescriptorType),
    *(types.MemberDescriptorType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, np.ufunc, type(np.concatenate)),
)
_IMMUTABLE_NAMES = frozenset(("_tuplegetter", "_lru_list_elem", "itemgetter"))
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_REFLECTING = frozenset(map(id, (getattr, hasattr, setattr, delattr, vars, dir, globals)))
_NUMPY_SEEDING = (np.random.seed, np.random.get_state, np.random.set_state)
_WORD = struct.calcsize("P")
_IS_IMMUTABLE_TYPE = 1 << 8


def _home(function: Any) -> str:
    """The package that defines a C function or method."""
    if function.__module__ is not None:
        return package(function.__module__)
    owner = function.__self__
    classes = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    found = (cls.__module__ for cls in classes if function.__name__ in vars(cls))
    return package(next(found, "builtins" if owner is None else None))


def is_safe_for_frameworks(function: Any) -> bool:
    """Whether a framework may call it: any C function that stays within the process and step."""
    home, name = _home(function), function.__name__
    if home in _SYSTEM:
        return (home, name) in _PURE_FUNCTIONS or name in ("getpid", "urandom")
    if home == "torch" and not isinstance(function.__self__, Tensor):
        return not (isinstance(function.__self__, _TORCH_STATE) or _MEMORY_QUERY.search(name))
    return name not in ("open", "fromfile", "tofile", "geterrobj", "_get_extobj_dict")


def is_safe(function: Any) -> bool:
    """Whether all that it reads and writes is its arguments, or what is compared anyway."""
    home, name = _home(function), function.__name__
    if name in _IMPURE_NAMES or (home == "torch" and name in _RAW_MEMORY):
        return False
    if home in FRAMEWORKS:
        return is_safe_for_frameworks(function)
    return home in _PURE_MODULES or (home, name) in _PURE_FUNCTIONS


def acts_unseen(value: Any, name: str) -> bool:
    """Whether it is a function whose work neither its name in the code nor a profiler betrays."""
    if id(value) in _REFLECTING:
        return bool(name.rpartition(".")[2] != value.__name__)
    return any(value is function for function in _NUMPY_SEEDING)


def _adds_fields(cls: type) -> bool:
    """Whether its instances are larger than their slots, ``vars()`` and base class explain."""
    base = cls.__base__
    if base is None:
        return False
    members = vars(cls).values() if "__slots__" in vars(cls) else ()
    words = sum(type(member) is types.MemberDescriptorType for member in members)
    words += cls.__dictoffset__ != base.__dictoffset__ and cls.__dictoffset__ != -1
    words += cls.__weakrefoffset__ > 0 and cls.__weakrefoffset__ != base.__weakrefoffset__
    return cls.__basicsize__ > base.__basicsize__ + words * _WORD


def _is_known(cls: type) -> bool:
    if cls in _CONTAINERS or cls in _IMMUTABLE or issubclass(cls, np.dtype):
        return True
    home = package(cls.__module__)
    if home in ("collections", "_collections", "functools", "operator"):
        return cls.__name__ in _IMMUTABLE_NAMES
    return home == "typing" or home in FRAMEWORKS - {"numpy"}


def _is_enum(cls: type) -> bool:
    """Whether it is an enum as pybind11 makes them."""
    return "__entries" in vars(cls)


@lru_cache(maxsize=1024)
def hides_state(cls: type) -> bool:
    """Whether its instances have fields in C that the walk does not know how to read."""
    if issubclass(cls, _TORCH_HOLDERS):
        return True
    if package(cls.__module__) == "torch" and (cls is torch.ScriptFunction or _is_enum(cls)):
        return False
    return any(_adds_fields(base) and not _is_known(base) for base in cls.__mro__)


@lru_cache(maxsize=1024)
def reads_own_fields(cls: type) -> bool:
    """Whether it inherits C methods that have ``vars()`` in hand, and so need name no attribute.

    ``SimpleNamespace`` compares and prints itself that way, and no profiler is told of either.
    """
    return any(
        base.__dictoffset__ and type(member) in _C_METHODS and member.__objclass__ is base
        for base in cls.__mro__
        for member in vars(base).values()
    )


def is_foreign_class(cls: type) -> bool:
    """Whether calling it, which no profiler is told of, runs unknown C code."""
    if issubclass(cls, (BaseException, random.Random, *_IMMUTABLE)):
        return False
    known = _PURE_MODULES | FRAMEWORKS | {"functools", "weakref", "_thread", "_contextvars"}
    if cls is io.StringIO or package(cls.__module__) in known:
        return False
    return _adds_fields(cls) or any(base.__name__ == "pybind11_object" for base in cls.__bases__)


def is_constant(cls: type) -> bool:
    """Whether no attribute can be set on the class itself."""
    return bool(cls.__flags__ & _IS_IMMUTABLE_TYPE)


def is_watched_in_use(value: Any) -> bool:
    """Whether any use of it is noticed while the step runs, so that reaching it does no harm."""
    if isinstance(value, random.Random | type(os.environ)) or value is np.random.mtrand._rand:
        return True
    if any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return True
    return isinstance(value, io.TextIOBase) and not value.closed and not value.readable()
