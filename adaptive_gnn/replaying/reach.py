"""Follows the Python side of one call: which code ran, and what it did that a replay would not."""

from __future__ import annotations

import io
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.replaying import reasons

FRAMEWORKS = frozenset(
    ("torch", "torch_geometric", "dgl", "numpy", "cupy", "cupy_backends", "cupy_kernels")
) | {"adaptive_gnn", "adaptive_gnn_pyg", "adaptive_gnn_dgl"}
_COMPILERS = frozenset(("numba", "llvmlite", "lightgbm", "sympy", "triton"))
_LIBRARIES = FRAMEWORKS | _COMPILERS | sys.stdlib_module_names
_ENTRIES = frozenset(("forward", "step"))
_EXPORTS = frozenset(("_to_dlpack", "_to_dlpack_versioned", "__cuda_array_interface__"))
_WRITES = ("write", "writelines")
_THREADS = ("threading", "concurrent", "multiprocessing")
_EFFECTS = {"_log": ("logging",), "start": _THREADS, "submit": _THREADS, "wait": _THREADS}
"""By function, the packages in which it has an effect that a capture would miss."""


def package(module: Any) -> str:
    return str(module).partition(".")[0]


def is_library(module: Any) -> bool:
    """Whether the globals of the module with this name are taken to be constants."""
    return package(module) in _LIBRARIES


def location(frame: FrameType | None) -> str:
    """The innermost line of the model or the step."""
    while frame is not None:
        code, name = frame.f_code, frame.f_globals.get("__name__")
        if not is_library(name) or (code.co_name in _ENTRIES and package(name) != "adaptive_gnn"):
            return f"{code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"
        frame = frame.f_back
    return "the step"


class Reach:
    """The user's code that ran, and the modules, optimisers and parameters that were used."""

    def __init__(self) -> None:
        self.code: dict[tuple[int, int], tuple[CodeType, dict[str, Any]]] = {}
        self.objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def covers(self, other: Reach) -> bool:
        return self.code.keys() >= other.code.keys() and set(self.objects) >= set(other.objects)

    @contextmanager
    def recording(self, note: Callable[[str], None]) -> Iterator[None]:
        """``note`` is told of obstacles, and must not raise."""

        def on_event(frame: FrameType, event: str, callee: Any) -> None:
            if event == "call":
                self._enter(frame, note)
            elif event == "c_call" and (reason := _obstacle(callee, frame)):
                note(reason.format(what=f"{callee.__name__}()", where=location(frame)))

        sys.setprofile(on_event)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _enter(self, frame: FrameType, note: Callable[[str], None]) -> None:
        code, names = frame.f_code, frame.f_globals
        if not is_library(names.get("__name__")):
            self.code[id(code), id(names)] = code, names
        if code.co_name in _EXPORTS:
            note(reasons.FOREIGN_KERNEL.format(where=location(frame)))
        elif package(names.get("__name__")) in _EFFECTS.get(code.co_name, ()):
            what = f"{names['__name__']}.{code.co_name.lstrip('_')}()"
            note(reasons.HOST_EFFECT.format(what=what, where=location(frame)))
        elif code.co_name in _ENTRIES and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            if isinstance(owner, torch.nn.Module | torch.optim.Optimizer):
                self.objects[id(owner)] = owner
                if any(not group.get("capturable", True) for group in _groups(owner)):
                    note(reasons.NOT_CAPTURABLE.format(name=type(owner).__name__))


def _groups(owner: Any) -> list[dict[str, Any]]:
    return owner.param_groups if isinstance(owner, torch.optim.Optimizer) else []


def _obstacle(callee: Any, frame: FrameType) -> str | None:
    name, owner = callee.__name__, getattr(callee, "__self__", None)
    if name in ("tolist", "numpy"):
        return reasons.HOST_READ if isinstance(owner, Tensor) else None
    if name in _EXPORTS:
        return reasons.FOREIGN_KERNEL
    if name in ("_cuda_synchronize", "writerow", "writerows"):
        return reasons.HOST_EFFECT
    if name == "urandom":  # the seed of a new generator; a library may name a file with it
        caller = frame.f_back and frame.f_back.f_globals.get("__name__")
        return None if is_library(caller) else reasons.HOST_EFFECT
    if isinstance(owner, random.Random):  # but for the name of a file, as in loading a kernel
        caller = frame.f_back and frame.f_back.f_globals.get("__name__")
        return None if caller == "tempfile" else reasons.HOST_EFFECT
    if name in ("manual_seed", "seed", "set_state") and isinstance(owner, torch.Generator):
        return reasons.HOST_EFFECT
    is_output = callee is print or (name in _WRITES and isinstance(owner, io.IOBase))
    if is_output or getattr(callee, "__module__", None) == "time":
        return None if is_library(frame.f_globals.get("__name__")) else reasons.HOST_EFFECT
    return None
