"""The state in tensors, arrays, containers and other objects, for the walk."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from types import MemberDescriptorType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.replaying import buffers, native, reasons, stores, trees
from adaptive_gnn.replaying.definitions import Definitions
from adaptive_gnn.replaying.origins import is_library, is_machinery, package
from adaptive_gnn.replaying.places import field_name, item_name
from adaptive_gnn.replaying.trail import Trail

MAX_COMPARED_BYTES = 2**21
"""The limit on all arrays together. Comparing more takes as long as a small step does eagerly."""
_FEW_BYTES = 2**12
"""So many are compared even where nothing mentions them."""


class Contents:
    def __init__(self, trail: Trail, definitions: Definitions) -> None:
        self._trail, self._found, self._relevance = trail, trail.found, trail.relevance
        self._names, self._libraries = trail.relevance.names, trail.relevance.libraries
        self._definitions = definitions
        self._compared_bytes = 0
        self._stores: set[int] = set()

    def instance(self, value: Any, name: str) -> None:
        cls: Any = type(value)
        if issubclass(cls, (Iterator, np.random.Generator, np.random.RandomState)):
            self._trail.distrust(name, reasons.OPAQUE)
        elif native.hides_state(cls):
            self._buffer(value, name)
        elif issubclass(cls, torch.nn.Module) or not is_machinery(cls.__module__):
            self._items(value, name)
            self._object(value, name)

    def _buffer(self, value: Any, name: str) -> None:
        size = buffers.size(value)
        if size is None:
            if not (callable(value) and package(getattr(value, "__module__", "")) == "numpy"):
                self._trail.distrust(name)
        elif self._trail.is_mentioned or size <= _FEW_BYTES:
            self._compared_bytes += size
            if self._compared_bytes > MAX_COMPARED_BYTES:
                self._trail.distrust(name, reasons.LARGE_ARRAY)
                return
            self._found.summaries.append((partial(buffers.content, value), name))
            if isinstance(value, np.ndarray) and value.dtype == object:
                self._trail.follow(list(np.asarray(value).flat), name)
            if "base" in self._names:
                self._trail.follow(getattr(value, "base", None), f"{name}.base")
            if type(value) is not np.ndarray:
                self._object(value, name)

    def tensor(self, tensor: Tensor, name: str) -> None:
        if trees.is_dense(tensor):
            self._found.tensors.append((tensor, name))
            if tensor.requires_grad and tensor.is_leaf:
                for key in ("_backward_hooks", "_post_accumulate_grad_hooks"):
                    self._trail.attribute(tensor, key, f"a hook of {name}")
        else:
            self._found.summaries.append((partial(_describe_tensor, tensor), name))
        if "_version" in self._names and not tensor.is_inference():
            self._found.summaries.append((partial(getattr, tensor, "_version"), f"{name}._version"))
        if vars(tensor) or self._relevance.takes_any_name or {"getattr", "hasattr"} & self._names:
            self._object(tensor, name)
        else:
            self._definitions.class_of_something(type(tensor))

    def thread_local(self, local: threading.local, name: str) -> None:
        """Watches its attributes as the thread that asks sees them."""
        self._definitions.class_of_something(type(local))
        self._found.summaries.append((lambda: set(vars(local)), name))
        for key in self._relevance.named(vars(local)) | (
            self._libraries.names & vars(local).keys()
        ):
            self._trail.attribute(local, key, f"{name}.{key}")

    def _items(self, value: Any, name: str) -> None:
        if isinstance(value, dict):
            self._found.containers.append((value, name))
            is_store = id(value) in self._stores
            for key, item in dict.items(value):
                self._trail.follow(key, name)
                is_taken = not is_store or self._relevance.is_taken_from_store(key)
                self._trail.follow(item, item_name(name, key), is_taken)
            if isinstance(value, defaultdict):
                self._trail.follow(value.default_factory, name)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            if not isinstance(value, tuple | frozenset):
                self._found.containers.append((value, name))
            self._trail.queue += [(item, f"{name}[{i}]") for i, item in enumerate(value)]

    def _object(self, value: Any, name: str) -> None:
        cls = type(value)
        self._definitions.class_of_something(cls)
        names = self._relevance.watched(value)
        is_mentioned = partial(self._relevance.is_mentioned, value)
        if not native.is_constant(cls):
            self._found.attributes.append((value, "__class__", f"the class of {name}"))
        for base in cls.__mro__:
            for key, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is MemberDescriptorType and (names is None or key in names):
                    self._trail.attribute(value, key, f"{name}.{key}", is_mentioned(key, None))
        try:
            fields = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        if not is_library(cls.__module__):
            self._found.attributes.append((value, "__dict__", f"vars({name})"))
        if (table := stores.table_of(value, fields)) is not None:
            self._stores.add(id(table))
        if names is not None:
            self._trail.some_fields(
                fields, [k for k in names if k in fields or hasattr(cls, k)], name
            )
        elif fields:
            self._found.namespaces.append((fields, name))
            if self._relevance.is_open(cls):  # then the names can be read, as well as the values
                self._found.summaries.append((partial(tuple, fields), name))
            for key, item in fields.items():
                self._trail.follow(item, field_name(name, key), is_mentioned(key, item))
        elif not isinstance(value, dict):  # each module has a dozen of those, for its hooks
            self._found.growing.append((fields, name))


def _describe_tensor(tensor: Tensor) -> Any:
    """A summary of a tensor that is not dense. An edit may give a sparse one new memory."""
    with torch._C.DisableTorchFunctionSubclass():
        is_edited_in_place = tensor.layout is torch.strided or tensor.is_inference()
        return type(tensor), tensor.requires_grad, is_edited_in_place or tensor._version
