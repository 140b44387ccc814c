"""What a CUDA graph needs in order to read cached structure."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

_held: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()


def arrays_in(structure: Iterable[Any]) -> list[Any]:
    """The storages that these objects hold now. Their caches may drop them at any time."""
    storages, pending, seen = [], list(structure), set()
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen.add(id(value))
        if getattr(type(value), "holds_no_arrays", False):
            continue
        if issubclass(type(value), Tensor) and value.layout is torch.strided:
            storages.append(value.untyped_storage())
        elif isinstance(value, FunctionType):
            pending += value.__closure__ or ()
        else:
            pending += gc.get_referents(value)
    return storages


def freeze(index: Tensor, ids: Tensor, structure: Any) -> None:
    """For the user's own capture, whose replays we never see. Its ``structure`` lasts as long as
    the index, and each replay makes sure that this still holds ``ids``."""
    _held.setdefault(index.untyped_storage(), set()).update(arrays_in([structure]))
    torch._assert_async(
        (index == ids).all(),
        "an index has changed since adaptive-gnn's kernels were captured for it: capture again, "
        "or use adaptive_gnn.replay",
    )
