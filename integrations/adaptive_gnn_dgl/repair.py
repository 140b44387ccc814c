"""Lets DGL import on a PyTorch for which it has no compiled extensions.

This runs in the middle of ``import dgl``, and only once a module of DGL's has failed by itself.
"""

from __future__ import annotations

import sys
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

import torch

_INSTEAD = {
    "dgl.graphbolt": "dgl.dataloading.DataLoader with one of its samplers",
    "dgl.sparse": "dgl.ops, or g.adj_external() and g.adj_tensors() in place of g.adj()",
}


def rescue(module: ModuleType, error: Exception) -> None:
    """Handles a part that fails to load. GraphBolt, which DGL imports, raises only on use."""
    name = module.__name__
    message = (
        f"{name} is unavailable, since it does not load on PyTorch {torch.__version__} "
        f"({type(error).__name__}: {error}). Use {_INSTEAD[name]}."
    )
    for loaded in [key for key in sys.modules.copy() if key.startswith(f"{name}.")]:
        del sys.modules[loaded]
    if name != "dgl.graphbolt":
        raise ImportError(message, name=name) from error
    _make_placeholder(module, message)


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
