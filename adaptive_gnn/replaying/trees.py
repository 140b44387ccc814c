"""Takes arguments and results apart into tensors and a comparable outline, and rebuilds them.

PyTorch's pytree does not serve. It opens a dataclass or a PyG ``Data`` only if the class is
registered for the whole process, it equates the keys ``1`` and ``True``, and it makes two lists of
one that occurs twice. It also takes longer, and this runs on every replay.
"""

from __future__ import annotations

import copy
import enum
import numbers
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import PurePath
from types import MappingProxyType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn import UninitializedBuffer, UninitializedParameter

_VALUES = (str, bytes, numbers.Number, enum.Enum, range, PurePath, torch.dtype, torch.device)
_STORE_PLUMBING = frozenset(("_mapping", "_parent", "_cached_attr", "_slice_dict", "_inc_dict"))
_DGL = "dgl.heterograph"
MISSING: Any = object()
"""Stands for an item or an attribute that is not there."""
_PLAIN_DISPATCH = Tensor.__torch_dispatch__


@lru_cache(maxsize=1024)
def kind_of(cls: type) -> str:
    """How its instances are taken apart. An ``object`` is not, and is known by its identity."""
    if cls is type(None) or issubclass(cls, _VALUES):
        return "float" if issubclass(cls, float) else "value"
    if issubclass(cls, Tensor):
        is_lazy = issubclass(cls, (UninitializedParameter, UninitializedBuffer))
        return "tensor" if cls.__torch_dispatch__ is _PLAIN_DISPATCH and not is_lazy else "object"
    if cls in (list, tuple, torch.Size) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return "sequence"
    if cls.__module__ == "torch.return_types":
        return "sequence"
    if cls in (dict, OrderedDict, defaultdict):
        return "mapping"
    if issubclass(cls, getattr(sys.modules.get("torch_geometric.data.data"), "BaseData", ())):
        return "stores"
    is_record = hasattr(cls, "__dataclass_fields__") and not hasattr(cls, "__slots__")
    return "record" if is_record and not issubclass(cls, (torch.nn.Module, dict)) else "object"


def is_value(value: Any) -> bool:
    """Whether it cannot change, so that an equal one serves as well."""
    if type(value) in (tuple, torch.Size):
        return all(map(is_value, value))
    return kind_of(type(value)) in ("value", "float")  # type: ignore[arg-type]


def is_same(a: Any, b: Any) -> bool:
    """Whether one serves as well as the other."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is MethodType:
        return bool(a == b)
    return is_value(a) and is_value(b) and repr(a) == repr(b)


def is_dense(value: Any) -> bool:
    """Whether it is a tensor that is just a view of one storage."""
    if kind_of(type(value)) != "tensor":  # type: ignore[arg-type]
        return False
    return value.layout is torch.strided and not value.is_nested


def operands(values: Iterable[Any]) -> list[Any]:
    """An operator's arguments or results, without the lists around them."""
    flat: list[Any] = []
    for value in values:
        flat += operands(value) if isinstance(value, list | tuple) else (value,)
    return flat


class Circular(ValueError):
    """A container holds itself."""


class Flat:
    """Two trees with equal outlines differ at most in the identity and content of ``tensors``."""

    __slots__ = ("_open", "containers", "objects", "opened", "outline", "tensors")

    def __init__(self, tree: Any, open_graph: Callable[[Any, int], Any] | None = None) -> None:
        """``open_graph`` gets a DGL graph and how many came before, and gives its parts or None."""
        self._open, self.opened = open_graph, dict[int, Any]()
        """By the id of each graph."""
        self.outline: list[Any] = []
        self.tensors: list[Tensor] = []
        """Each once, however often it occurs."""
        self.containers: list[Any] = []
        """Those that can be edited, so that their identity matters."""
        self.objects: list[Any] = []
        """What is not taken apart, and is known by its identity."""
        try:
            self._add(tree, {})
        except RecursionError:
            raise Circular from None

    def _add(self, value: Any, places: dict[int, int]) -> None:
        cls, note = type(value), self.outline.append
        kind = kind_of(cls)  # type: ignore[arg-type]
        if kind == "tensor" and value.layout is torch.strided and not value.is_nested:
            place = places.setdefault(id(value), len(self.tensors))
            if place == len(self.tensors):
                self.tensors.append(value)
            form = value.shape, value.stride(), value.dtype, value.device, value.requires_grad
            note((cls, place, form))
        elif kind == "sequence":
            note((cls, len(value)))
            if cls is list:
                self.containers.append(value)
            elif cls is not tuple:
                self.objects.append(cls)
            for item in value:
                self._add(item, places)
        elif kind == "mapping":
            note((cls, len(value)))
            self.containers.append(value)
            for key, item in value.items():
                if type(key) is str:
                    note(key)
                else:
                    self._add(key, places)
                self._add(item, places)
        elif kind == "value":
            note((cls, value))
        elif kind == "float":
            note((cls, value.hex()))  # which tells the zeros apart, and NaN from nothing
        elif kind in ("stores", "record"):
            self.objects.append(cls)
            self.containers.append(value)
            for fields in _fields(value, kind):
                note((cls, *fields))
                for name, item in fields.items():
                    if name not in _STORE_PLUMBING:
                        self._add(item, places)
        elif id(value) in self.opened:
            note((cls, [*self.opened].index(id(value))))
        elif (
            self._open and cls.__module__ == _DGL and (parts := self._open(value, len(self.opened)))
        ):
            self.opened[id(value)] = parts
            self.objects.append(cls)
            note((cls,))
            self._add(parts.tree, places)
        else:
            self.objects.append(value)
            note((cls, id(value)))


def _fields(value: Any, kind: str) -> list[dict[str, Any]]:
    if kind == "record":
        return [vars(value)]
    fields = []
    for store in value.stores:
        hidden = {k: v for k, v in vars(store).items() if k not in _STORE_PLUMBING}
        fields += [store._mapping, hidden] if hidden else [store._mapping]
    return fields


def rebuilt(
    value: Any,
    twins: dict[int, Any],
    numbers: Iterator[Any] | None = None,
    opened: Mapping[int, Any] = MappingProxyType({}),
) -> Any:
    """The same tree, with ``twins`` for the parts that have their keys as ids. Other containers
    are made anew, once each, and added to ``twins``. ``numbers`` replace each ``int`` in turn."""
    if id(value) in twins:
        return twins[id(value)]
    cls = type(value)
    if cls is int and numbers is not None:
        return next(numbers)
    kind = kind_of(cls)  # type: ignore[arg-type]
    if kind == "sequence":
        items = [rebuilt(item, twins, numbers, opened) for item in value]
        twin = cls._make(items) if hasattr(cls, "_make") else cls(items)
    elif kind in ("mapping", "stores", "record"):
        twin = copy.copy(value)
        if kind == "stores":
            parts = [part for store in twin.stores for part in (store._mapping, vars(store))]
        else:
            parts = [twin if kind == "mapping" else vars(twin)]
        for part in parts:
            for name, item in list(part.items()):
                if kind == "mapping" or name not in _STORE_PLUMBING:
                    part[name] = rebuilt(item, twins, numbers, opened)
    elif id(value) in opened:
        graph = opened[id(value)]
        twin = graph.assembled(rebuilt(graph.tree, twins, numbers, opened))
    else:
        return value
    twins[id(value)] = twin
    return twin
