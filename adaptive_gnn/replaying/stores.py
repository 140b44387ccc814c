"""PyG's ``Data`` objects, which often carry arrays and tables that a step has no use for."""

from __future__ import annotations

from collections.abc import Iterable
from types import MethodType
from typing import Any, NamedTuple

from torch import SymInt, Tensor

from adaptive_gnn.replaying import trees

_HOME = "torch_geometric.data."
_DEEPEST = 3


class Stored(NamedTuple):
    """An object that an argument holds under this key."""

    key: str
    value: Any


def is_home(module: Any) -> bool:
    return str(module).startswith(_HOME)


def _is_pygs(value: Any) -> bool:
    return any(is_home(base.__module__) for base in type(value).__mro__)


def table_of(value: Any, fields: dict[str, Any]) -> Any:
    """The dict in which a store with these ``vars()`` keeps its values, or None for any other."""
    return fields.get("_mapping") if _is_pygs(value) else None


def is_harmless(result: Any, depth: int = _DEEPEST) -> bool:
    """Whether what a store gave out is compared wherever it lies, mentioned or not."""
    if isinstance(result, dict | list | tuple | set):
        items = result.values() if isinstance(result, dict) else result
        return depth > 0 and all(is_harmless(item, depth - 1) for item in items)
    return (
        isinstance(result, Tensor | MethodType | SymInt)
        or trees.is_value(result)
        or _is_pygs(result)
    )


def with_keys(objects: Iterable[Any], containers: Iterable[Any]) -> list[Any]:
    """The objects among a call's arguments, with :class:`Stored` for those inside a ``Data``."""
    keys: dict[int, list[str]] = {}
    for data in containers:
        for store in data.stores if trees.kind_of(data.__class__) == "stores" else ():
            for key, item in store._mapping.items():
                flat = trees.Flat(item)
                is_nested = any(map(_is_pygs, flat.containers))  # that one is among the containers
                for value in () if is_nested else flat.objects:
                    keys.setdefault(id(value), []).append(key)
    return [Stored(keys[id(v)].pop(), v) if keys.get(id(v)) else v for v in objects]
