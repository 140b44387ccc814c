"""Replaces a PyG function wherever it is bound, and puts it back."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from adaptive_gnn.capture.seams import Seam

_DATA_PREPARATION = tuple(
    f"torch_geometric.{name}." for name in ("data", "datasets", "io", "loader", "transforms")
)
"""These see each graph once, so there is nothing to gain."""

scriptable = partial(Seam, is_scriptable=True)
"""A seam in a model's code, which TorchScript may be asked to compile."""

_lending = threading.RLock()


@contextmanager
def lent(owner: Any, **values: Any) -> Iterator[None]:
    """Binds names in a module for a while, so that one of PyG's constructors gets through."""
    with _lending:
        names = vars(owner)
        before = {name: names[name] for name in values if name in names}
        names.update(values)
        try:
            yield
        finally:
            for name in values.keys() - before.keys():
                del names[name]
            names.update(before)


class Bindings:
    """The names that are bound to the functions, in their owners and wherever they are imported."""

    def __init__(self, seams: Sequence[Seam]) -> None:
        self._seams = seams
        by_id = {id(f): seam for seam in seams for f in (seam.original, seam.replacement)}
        self._places: list[tuple[dict[str, Any], str, Seam]] = []
        for name, module in sys.modules.copy().items():
            if not issubclass(type(module), ModuleType):
                continue
            # Not vars(module), which would make a lazily loaded module load.
            names = object.__getattribute__(module, "__dict__")
            if by_id.keys().isdisjoint(map(id, names.copy().values())):
                continue
            for key, value in names.copy().items():
                seam = by_id.get(id(value))
                if seam and (value is seam.replacement or not name.startswith(_DATA_PREPARATION)):
                    self._places.append((names, key, seam))

    def switch(self, active: bool) -> None:
        for seam in self._seams:
            seam.switch(active)
        for names, key, seam in self._places:
            names[key] = seam.replacement if active else seam.original
