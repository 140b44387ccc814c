"""Notices a change to the attributes of modules and classes, at the cost of one number for each.

CPython counts the edits of a dict. Only where that count has moved are the items looked at.
"""

from __future__ import annotations

import gc
from collections.abc import Container
from typing import Any

import torch

from adaptive_gnn.replaying import trees

_version = torch._C._dynamo.guards.dict_version
_BOOKKEEPING = frozenset(("next_id", "__warningregistry__", "__slotnames__", "__annotations__"))
"""Items that no result depends on. ``next_id`` numbers the handles of hooks."""


def of_class(cls: type) -> dict[str, Any]:
    """The dict itself, of which ``vars`` gives a proxy."""
    fields: dict[str, Any] = gc.get_referents(vars(cls))[0]
    return fields


class Namespace:
    """A snapshot of one dict: the items with these ``names`` (all, for None), and any callable."""

    def __init__(self, fields: dict[Any, Any], title: str, names: Container[Any] | None) -> None:
        self.fields, self._title, self._names = fields, title, names
        self.ignored = _BOOKKEEPING
        self._before = {
            key: value
            for key, value in fields.copy().items()
            if callable(value) or self._is_named(key)
        }

    def _is_named(self, key: Any) -> bool:
        return self._names is None or key in self._names

    def difference(self) -> str | None:
        now = self.fields.copy()
        changed = [
            key
            for key, value in self._before.items()
            if not trees.is_same(now.get(key, trees.MISSING), value)
        ]
        changed += [
            key
            for key in now.keys() - self._before.keys()
            if self._is_named(key) or (str(key).startswith("__") and callable(now[key]))
        ]
        return next((f"{self._title}.{key}" for key in changed if key not in self.ignored), None)


class Namespaces:
    """Tests many at once for a change, by the versions of their dicts."""

    def __init__(self, spaces: list[Namespace]) -> None:
        self._spaces, self._dicts = spaces, [space.fields for space in spaces]
        self._versions: list[Any] = [None] * len(spaces)
        self.difference()

    def hold(self) -> bool:
        return list(map(_version, self._dicts)) == self._versions or self.difference() is None

    def difference(self) -> str | None:
        for i, version in enumerate(list(map(_version, self._dicts))):
            if version != self._versions[i]:
                if name := self._spaces[i].difference():
                    return name
                self._versions[i] = version
        return None
