"""Lets a matrix be saved once ``torch_sparse`` no longer leads to its class."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any, SupportsIndex

from adaptive_gnn import patching

_NAMES = {"torch_sparse.tensor": "SparseTensor", "torch_sparse.storage": "SparseStorage"}


def blank(name: str) -> Any:
    """Files name this function, so it keeps its name and its place."""
    return object.__new__(getattr(importlib.import_module(__package__), name))


def _is_found(kind: type) -> bool:
    """Whether ``pickle`` would find the class by its name."""
    if _NAMES.get(kind.__module__) != kind.__name__:  # a subclass
        return True
    with suppress(ImportError):
        if patching.options() is not None:
            return getattr(importlib.import_module(kind.__module__), kind.__name__) is kind
    return False


def reduced(self: Any, protocol: SupportsIndex) -> Any:
    """Under the original's name where that is possible."""
    if _is_found(type(self)):
        return object.__reduce_ex__(self, protocol)
    return blank, (type(self).__name__,), vars(self)
