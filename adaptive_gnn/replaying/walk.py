"""Finds the places from which a step can read Python state.

The walk starts at the step, its arguments and the globals that its code names. Anything on the way
whose state cannot be compared bars a capture, unless it lies behind an attribute that no code has
mentioned.
"""

from __future__ import annotations

import importlib
import sys
import threading
import weakref
from collections.abc import Iterable
from contextvars import ContextVar
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor

from adaptive_gnn.replaying import native, reasons, stores, tail, trees
from adaptive_gnn.replaying.contents import Contents
from adaptive_gnn.replaying.definitions import HOLDERS, Definitions
from adaptive_gnn.replaying.origins import is_library
from adaptive_gnn.replaying.places import Places
from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.trail import STEP, Trail

_MAX_OBJECTS = 100_000
_STRUCTURE = ("adaptive_gnn.graph", "dgl.heterograph_index")
"""Objects of these modules never change, but for what they cache."""
_GLOBAL_HOOKS = [
    hooks
    for module in ("torch.nn.modules.module", "torch.optim.optimizer")
    for name, hooks in vars(importlib.import_module(module)).items()
    if name.startswith("_global_") and isinstance(hooks, dict)
]


def places_of(step: Any, arguments: Iterable[Any], reach: Reach) -> Places:
    """All that has to be compared before a replay of the code in ``reach``."""
    trail = Trail(reach)
    trail.found.summaries += reach.readings.values()
    trail.follow(step, STEP)
    for value in arguments:
        if type(value) is stores.Stored:
            trail.follow(value.value, value.key, trail.relevance.is_taken_from_store(value.key))
        else:
            trail.follow(value, type(value).__name__)
    _Walk(trail, reach).run(reach)
    trail.found.spaces += trail.relevance.libraries.spaces.values()
    return trail.found


class _Walk:
    def __init__(self, trail: Trail, reach: Reach) -> None:
        self._trail, self._found, self._libraries = trail, trail.found, trail.relevance.libraries
        self._definitions = Definitions(trail, reach)
        self._contents = Contents(trail, self._definitions)
        self._weakly_held: list[tuple[Any, str]] = []
        self._finishers = dict(reach.finishers)

    def run(self, reach: Reach) -> None:
        self._definitions.named_globals()
        self._trail.queue += [(hooks, "a global hook") for hooks in _GLOBAL_HOOKS]
        self._drain()
        unheld = [name for value, name in self._weakly_held if id(value) not in self._found.seen]
        self._weakly_held = []
        if unheld:  # to watch it is to hold it, which would change what the step finds
            self._trail.distrust(unheld[0])
            return
        used = (*reach.objects.values(), *self._finishers.values())
        self._trail.queue += [(value, type(value).__name__) for value in used]
        self._drain()
        parts = [part for each in self._finishers.values() for part in tail.changing_parts(each)]
        unwatched = {*map(id, parts)} - self._finishers.keys()
        is_held = any(key in self._found.seen for key in unwatched)
        self._found.reads_finishers = is_held or self._may_compare_their_classes()
        self._trail.is_mentioned = False
        self._trail.queue += [*self._trail.unmentioned, *self._weakly_held]
        self._drain()
        self._found.containers += [
            t for key, t in self._libraries.tables.items() if key not in self._found.seen
        ]
        self._trail.is_mentioned = True
        self._definitions.check_closures([code for code, _ in reach.code.values()])

    def _drain(self) -> None:
        while self._trail.queue or self._libraries.roots:
            value, name = (
                self._trail.queue.popleft() if self._trail.queue else self._libraries.roots.pop()
            )
            if issubclass(type(value), type) and native.is_foreign_class(value):
                self._trail.distrust(name)
            if id(value) not in self._found.seen and not _is_plain(value):
                if len(self._found.seen) + len(self._trail.queue) > _MAX_OBJECTS:
                    self._found.obstacle = reasons.TOO_MUCH_STATE
                    self._trail.queue.clear()
                    return
                self._found.seen[id(value)] = value
                self._visit(value, name)

    def _visit(self, value: Any, name: str) -> None:
        cls = type(value)
        if native.acts_unseen(value, name):
            self._trail.distrust(name)
        elif issubclass(cls, Tensor):
            self._contents.tensor(value, name)
        elif cls is FunctionType:
            self._definitions.function(value, name)
        elif cls is MethodType or issubclass(cls, BuiltinFunctionType):
            self._definitions.method(value, name)
        elif issubclass(cls, partial):
            self._definitions.bound(value, name)
        elif issubclass(cls, ModuleType):
            self._definitions.module(value, name)
        elif issubclass(cls, type):
            self._definitions.class_(value)
        elif issubclass(cls, weakref.ref):
            self._weak_reference(value, name)
        elif cls in weakref.ProxyTypes or value is sys.modules:
            self._trail.distrust(name)
        elif issubclass(cls, HOLDERS):
            self._definitions.holder(value, name)
        elif cls is ContextVar:
            self._found.readings.append((partial(_value_of, value), name))
            self._trail.follow(_value_of(value), name)
        elif issubclass(cls, threading.local):
            self._contents.thread_local(value, name)
        elif id(value) in self._finishers:
            self._finisher(value, name)
        elif str(cls.__module__).startswith(_STRUCTURE):
            self._found.structure.append(value)
        elif not native.is_watched_in_use(value):
            self._contents.instance(value, name)

    def _may_compare_their_classes(self) -> bool:
        """``type()`` would give the one that a finisher has while it is watched."""
        classes = {type(finisher).__name__ for finisher in self._finishers.values()}
        return any(
            "type" in found.globals and not classes.isdisjoint(found.names)
            for found, _ in self._trail.relevance.mentions
        )

    def _finisher(self, finisher: Any, name: str) -> None:
        """What the calls that are captured read of it, and what would make its own the user's."""
        fields = vars(finisher)
        self._definitions.class_of_something(type(finisher))
        for key in (*tail.POSTPONED, *tail.IN_PLACE):
            self._found.items.append((fields, key, f"{name}.{key}"))
        for key in (*tail.HOOKS, "_scale", "_enabled"):
            self._trail.item(fields, key, f"{name}.{key}")
        if "_per_optimizer_states" in fields:
            self._found.summaries.append((lambda: len(fields["_per_optimizer_states"]), name))
        if "param_groups" in fields:
            self._found.summaries.append((partial(_parameter_lists, fields), name))
            self._trail.queue += [(group["params"], name) for group in fields["param_groups"]]

    def _weak_reference(self, reference: weakref.ref[Any], name: str) -> None:
        if (target := reference()) is None:
            return
        if self._trail.is_mentioned:
            self._weakly_held.append((target, name))
        else:
            self._trail.follow(target, name)


def _parameter_lists(fields: dict[str, Any]) -> list[int]:
    return [id(group["params"]) for group in fields["param_groups"]]


def _is_plain(value: Any) -> bool:
    """A member of the user's enum is a value, and yet can have attributes."""
    return trees.is_value(value) and is_library(type(value).__module__)


def _value_of(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return trees.MISSING
