"""Lets DGL import on a PyTorch for which it has no compiled extensions.

This runs in the middle of ``import dgl``, and only once a module of DGL's has failed by itself.
"""

from __future__ import annotations

import importlib
import sys
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import torch


def rescue(module: ModuleType, error: Exception) -> None:
    """``dgl.sparse`` gets our library. GraphBolt, which DGL imports, raises only on use."""
    name = module.__name__
    if name == "dgl.sparse":
        if "load_dgl_sparse" not in vars(module):  # it failed before it came to its library
            raise error
        adopt_submodules(module)
        importlib.import_module("adaptive_gnn_dgl.sparse.library").supply(module)
        return
    for loaded in [key for key in sys.modules.copy() if key.startswith(f"{name}.")]:
        del sys.modules[loaded]
    _make_placeholder(
        module,
        f"{name} is unavailable, since it does not load on PyTorch {torch.__version__} "
        f"({type(error).__name__}: {error}). "
        "Use dgl.dataloading.DataLoader with one of its samplers.",
    )


def _make_placeholder(module: ModuleType, message: str) -> None:
    """Its members are classes, so that ``isinstance`` and annotations in DGL's code still work."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(message, name=module.__name__)

    @cache
    def member(name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(f"no attribute {name!r}: {message}")
        return Unavailable(name, (), {"__module__": module.__name__})

    class Unavailable(type):
        __call__ = refuse

        def __getattr__(cls, name: str) -> type:
            return member(name)

    names = vars(module)
    for name in [key for key in names if not key.startswith("__") or key == "__all__"]:
        del names[name]
    names.update(__getattr__=member, __path__=[], __doc__=message)


def adopt_submodules(package: ModuleType) -> None:
    """A failed import leaves submodules behind, which a second attempt does not bind again."""
    for name, module in sys.modules.copy().items():
        parent, _, child = name.rpartition(".")
        if parent == package.__name__ and module is not None:
            vars(package).setdefault(child, module)
