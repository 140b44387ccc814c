"""Replaces a function wherever it is bound, and puts it back."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import compress
from types import ModuleType
from typing import Any

from adaptive_gnn.capture.seams import Seam


class Bindings:
    """The names that are bound to the functions, in their owners and wherever they are imported."""

    def __init__(self, seams: Sequence[Seam], spared: tuple[str, ...] = ()) -> None:
        """Modules whose names begin with one of ``spared`` keep the originals. A seam without an
        ``original`` is only switched."""
        self._seams = seams
        functions = [seam for seam in seams if hasattr(seam, "original")]
        by_id = {id(f): seam for seam in functions for f in (seam.original, seam.replacement)}
        self._places: list[tuple[dict[str, Any], str, Seam]] = []
        known = set(by_id)
        for name, module in sys.modules.copy().items():
            if not issubclass(type(module), ModuleType):
                continue
            # Not vars(module), which would make a lazily loaded module load.
            names = object.__getattribute__(module, "__dict__")
            if known.isdisjoint(map(id, names.values())):  # one step, which no thread interrupts
                continue
            now = names.copy()
            for key in compress(now, map(known.__contains__, map(id, now.values()))):
                seam = by_id[id(now[key])]
                if now[key] is seam.replacement or not name.startswith(spared):
                    self._places.append((names, key, seam))

    def switch(self, active: bool) -> None:
        for seam in self._seams:
            seam.switch(active)
        for names, key, seam in self._places:
            names[key] = seam.replacement if active else seam.original
