"""Which attributes of an object the code of a step may have read.

Of a framework's objects every attribute is watched, and so it is of those that C code can go
through. Of others it is those that the code which ran mentions, so that a trainer's log of losses
does not count as part of its step.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, MutableSequence
from typing import Any

from adaptive_gnn.replaying import mentions, native
from adaptive_gnn.replaying.libraries import Libraries
from adaptive_gnn.replaying.origins import FRAMEWORKS, OURS, is_library, package
from adaptive_gnn.replaying.reach import Reach

_INTO_STORES = frozenset(("_mapping", "apply", "apply_"))
"""Ways to the values of a PyG ``Data`` that return none of them."""
_TO_ALL_FIELDS = frozenset(("__dict__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"))
"""What ``object`` itself offers, in C, to list any instance's attributes."""


class Relevance:
    def __init__(self, reach: Reach) -> None:
        self.mentions = [(mentions.of(code), fields) for code, fields in reach.code.values()]
        self.names = reach.names.union(*(found.names for found, _ in self.mentions))
        computes_names = any(found.computes_attributes for found, _ in self.mentions)
        self.takes_any_name = computes_names or not _TO_ALL_FIELDS.isdisjoint(self.names)
        self.libraries = Libraries(reach, None if self.takes_any_name else self.names)
        self._reflected = reach.reflected
        self._opens_stores = reach.opens_stores or not _INTO_STORES.isdisjoint(self.names)

    def named(self, fields: Mapping[str, Any]) -> set[str]:
        return {*(self.names & fields.keys()), *(public(fields) if self.takes_any_name else ())}

    def watched(self, value: Any) -> set[str] | None:
        """The names of the attributes to compare, or None for all."""
        cls = type(value)
        homes = {package(base.__module__) for base in cls.__mro__}
        if _is_container(value) or self.is_open(cls) or not homes.isdisjoint(FRAMEWORKS):
            return None
        inherited = self.libraries.names_by_module
        return self.names.union(*(inherited.get(base.__module__, ()) for base in cls.__mro__))

    def is_mentioned(self, value: Any, key: str, item: Any) -> bool:
        """Whether an attribute that cannot be compared has to bar a capture."""
        if key in self.names:
            return True
        cls = type(value)
        home = package(cls.__module__)
        is_private = is_library(home) and str(key).startswith("_")
        if home in OURS or (is_private and type(item) is weakref.ref):
            return False
        # What a logger does with its handlers is noticed as it happens.
        may_be_computed = self.is_open(cls) and not is_private and home != "logging"
        return _is_container(value) or may_be_computed or key in self.libraries.names

    def is_taken_from_store(self, key: Any) -> bool:
        """Whether a value of a PyG ``Data`` that cannot be compared has to bar a capture."""
        return self._opens_stores or key in self.names or key in self.libraries.names

    def is_open(self, cls: type) -> bool:
        """Whether the step may read attributes of its instances without naming them."""
        return self.takes_any_name or cls in self._reflected or native.reads_own_fields(cls)


def _is_container(value: Any) -> bool:
    return isinstance(value, Mapping | MutableSequence)


def public(fields: Mapping[str, Any]) -> list[str]:
    return [key for key in list(fields) if not str(key).startswith("__")]
