"""Ways to bind other things to PyG's names."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from adaptive_gnn.capture.seams import Seam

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


class Supplied:
    """Values for names that PyG leaves at None for want of an extension. It goes among seams."""

    def __init__(self, module: Any, **values: Any) -> None:
        self._names = vars(module)
        self._values = {name: values[name] for name in values if getattr(module, name) is None}
        self.original = self.replacement = object()  # bound nowhere else
        self.is_needed = False
        """Once it is, the values stay, for a model keeps working without the patch."""

    def switch(self, active: bool) -> None:
        self._names.update(
            self._values if active or self.is_needed else dict.fromkeys(self._values)
        )
