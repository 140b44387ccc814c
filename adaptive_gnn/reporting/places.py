"""Finds on the stack the user's module and line that a call is made for.

It runs none of the user's code, and keeps only names.
"""

from __future__ import annotations

import os
import sysconfig
from collections import deque
from enum import Enum, auto
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule
from torch.nn import Module

from adaptive_gnn.frames import local


class Place(NamedTuple):
    model: str = ""
    """The class of the outermost module that was running and contains this one."""
    module: str = ""
    """The path in that model, as ``named_modules()`` gives it."""
    kind: str = ""
    """The module's class. Empty outside any module."""
    file: str = ""
    line: int = 0
    is_backward: bool = False


BACKWARD = Place(is_backward=True)
UNKNOWN = Place(module="(others)")


class _Author(Enum):
    USER = auto()
    PACKAGE = auto()
    """An installed one, such as a trainer. Its line counts only for want of the user's."""
    LAYERS = auto()
    """A framework's modules, whose lines tell the user nothing."""
    COMPILER = auto()
    LIBRARY = auto()


_USER, _PACKAGE, _LAYERS, _COMPILER, _LIBRARY = _Author  # as attributes they are slow to read


_LIBRARIES = {"torch", "torch_geometric", "dgl", "cupy_kernels", "adaptive_gnn"}
_LIBRARIES |= {f"adaptive_gnn_{name}" for name in ("torch", "pyg", "dgl")}
_LIBRARIES |= {f"torch_{name}" for name in ("scatter", "sparse", "cluster", "spline_conv")}
_LAYER_PACKAGES = ("torch_geometric.nn.", "dgl.nn.")
_GENERATED = ("_propagate", "_edge_updater")
"""PyG writes a Python module for each class of layer, and names it after that."""
_PYTHON = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen ")
_TRACED = ("<eval_with_key>", "<to_hetero>")
_SCRIPTS = os.path.join(sysconfig.get_path("scripts"), "")
_INSTALLED = {"site-packages", "dist-packages"}

_CALL = Module.__call__.__code__
_AGGREGATION, _COMPILED = "aggr_module", "_orig_mod"
_MOST_PATHS = 4096
_paths: dict[tuple[int, int], tuple[str, ...] | None] = {}
"""By the ids of a model and a module. Either may be gone, so a path is followed before use."""


@lru_cache(maxsize=4096)
def _author(module: str, file: str) -> _Author:
    if module.startswith(_LAYER_PACKAGES):
        return _LAYERS
    if module == "torch._dynamo.eval_frame":
        return _COMPILER
    is_generated = module.endswith(_GENERATED) and os.path.basename(file).startswith(f"{module}_")
    if module.partition(".")[0] in _LIBRARIES or is_generated:
        return _LIBRARY
    if file.startswith(_SCRIPTS) or not _INSTALLED.isdisjoint(file.split(os.sep)):
        return _PACKAGE
    return _LIBRARY if file.startswith(_PYTHON + _TRACED) else _USER


def _author_of(frame: FrameType) -> _Author:
    return _author(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def _children(module: Any) -> dict[str, Any]:
    """A scripted module, whose table is no dict, counts as a whole."""
    fields = {} if module is None else object.__getattribute__(module, "__dict__")
    children = fields.get("_modules")
    return children if isinstance(children, dict) else {}


def _search(model: Module, module: Module) -> tuple[str, ...] | None:
    queue: deque[tuple[Any, tuple[str, ...]]] = deque([(model, ())])
    seen = {id(model)}
    while queue:
        parent, path = queue.popleft()
        if parent is module:
            return path
        for name, child in _children(parent).copy().items():
            if id(child) not in seen:
                seen.add(id(child))
                queue.append((child, (*path, name)))
    return None


def _follow(module: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        module = _children(module).get(name)
    return module


def _path(model: Module, module: Module) -> tuple[str, ...] | None:
    key = id(model), id(module)
    path = _paths.get(key, ())
    if path is not None and _follow(model, path) is not module:
        if len(_paths) >= _MOST_PATHS:
            _paths.clear()
        path = _paths[key] = _search(model, module)
    return path


def _class_name(module: Any) -> str:
    return type(_children(module).get(_COMPILED, module)).__name__


def _names(modules: list[Module]) -> tuple[str, str, str]:
    """Of the first of these, which the others are running. PyG's aggregation is its layer's."""
    for model in reversed(modules):
        if (path := _path(model, modules[0])) is not None:
            path = path[: path.index(_AGGREGATION)] if _AGGREGATION in path else path
            shown = ".".join([name for name in path if name != _COMPILED])
            return _class_name(model), shown, _class_name(_follow(model, path))
    return "", "", ""


def _owners(frames: list[FrameType]) -> list[Module]:
    """The modules whose methods these are, as in ``model.encode(x)``."""
    methods = [f for f in frames if f.f_code.co_argcount and f.f_code.co_varnames[0] == "self"]
    owners = [local(f, "self") for f in methods if _author_of(f) in (_USER, _LAYERS)]
    return [owner for owner in owners if issubclass(type(owner), Module)]


def of(frame: FrameType | None) -> Place:
    """The innermost module, and the innermost line of the user's, from this frame outwards."""
    if torch._C._current_graph_task_id() != -1:
        return BACKWARD
    modules: list[Module] = []
    outside: list[FrameType] = []
    caller, is_users = None, False
    while frame is not None:
        if frame.f_code is _CALL:
            modules.append(frame.f_locals["self"])  # it holds its arguments to the end anyway
            outside.clear()
        else:
            outside.append(frame)
            if not is_users:
                author = _author_of(frame)
                is_users = author is _USER
                if is_users or (caller is None and author is _PACKAGE):
                    caller = frame
                elif author is _COMPILER:  # which has made these modules
                    modules = [m for m in modules if not issubclass(type(m), GraphModule)]
        frame = frame.f_back
    names = _names(modules + _owners(outside))
    if caller is None:
        return Place(*names)
    return Place(*names, caller.f_code.co_filename, caller.f_lineno or 0)
