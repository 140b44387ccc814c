"""The places from which a step can read Python state, each with a name for the report."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from adaptive_gnn.replaying import trees
from adaptive_gnn.replaying.namespaces import Namespace

_TRANSPARENT = frozenset(("_modules", "_parameters", "_buffers", "_store", "_mapping"))


class Places:
    def __init__(self, names: set[str]) -> None:
        self.names = names
        """Those that the user's code mentions."""
        self.containers: list[tuple[Any, str]] = []
        self.namespaces: list[tuple[dict[str, Any], str]] = []
        """The ``vars()`` of objects."""
        self.growing: list[tuple[dict[str, Any], str]] = []
        """Those of which some items are watched, and the size, since another may appear."""
        self.items: list[tuple[dict[Any, Any], Any, str]] = []
        self.attributes: list[tuple[Any, str, str]] = []
        self.readings: list[tuple[Callable[[], Any], str]] = []
        """What can be asked for, and not assigned."""
        self.tensors: list[tuple[Tensor, str]] = []
        self.summaries: list[tuple[Callable[[], Any], str]] = []
        """They describe arrays, tensors that are not dense and the like, anew on each call."""
        self.spaces: list[Namespace] = []
        """Modules and classes."""
        self.structure: list[Any] = []
        self.reads_finishers = False
        """Whether the step holds a part of one that its calls change."""
        self.obstacle: str | None = None
        self.doubt: str | None = None
        """An obstacle that is reported for want of a more telling one."""
        self.seen: dict[int, Any] = {}


def field_name(owner: str, key: str) -> str:
    return owner if key in _TRANSPARENT else f"{owner}.{key}"


def item_name(owner: str, key: Any) -> str:
    return f"{owner}[{key!r}]" if trees.is_value(key) else f"{owner}[...]"
