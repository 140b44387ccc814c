"""What a walk over a step's state has found so far, and what it has yet to visit."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from adaptive_gnn.replaying import reasons
from adaptive_gnn.replaying.places import Places
from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.relevance import Relevance

STEP = "step"
"""The name of the place where the walk starts."""


class Trail:
    def __init__(self, reach: Reach) -> None:
        self.relevance = Relevance(reach)
        self.found = Places(self.relevance.names)
        self.queue: deque[tuple[Any, str]] = deque()
        self.unmentioned: list[tuple[Any, str]] = []
        """Visited last, when nothing that turns up bars a capture."""
        self.is_mentioned = True

    def distrust(self, name: str, reason: str = reasons.HIDDEN_STATE) -> None:
        if self.is_mentioned:
            self.found.doubt = self.found.doubt or reason.format(name=name)

    def follow(self, value: Any, name: str, is_mentioned: bool = True) -> None:
        is_later = self.is_mentioned and not is_mentioned
        (self.unmentioned if is_later else self.queue).append((value, name))

    def item(self, owner: dict[Any, Any], key: Any, name: str) -> None:
        self.found.items.append((owner, key, name))
        self.follow(owner.get(key), name)

    def some_fields(self, fields: dict[str, Any], keys: Iterable[str], name: str) -> None:
        self.found.growing.append((fields, name))
        for key in keys:
            self.item(fields, key, f"{name}.{key}")

    def attribute(self, owner: Any, key: str, name: str, is_mentioned: bool = True) -> None:
        with suppress(ValueError):  # a cell whose variable is not bound yet
            self.follow(getattr(owner, key, None), name, is_mentioned)
            self.found.attributes.append((owner, key, name))
