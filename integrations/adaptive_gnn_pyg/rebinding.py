"""Ways to bind other things to PyG's names."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from adaptive_gnn.capture.seams import Override, Seam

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
    """Gives PyG names that it lacks for want of an extension. It goes among seams."""

    def __init__(self, names: Iterable[Override], users: Iterable[type]) -> None:
        """Building one of the classes in ``users`` makes the names needed."""
        self._names = [*names]
        self._constructors = [Seam(user, "__init__", self._build) for user in users]
        self.is_needed = False
        """Once it is, the names stay, for a model keeps working without the patch."""

    def _build(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        self.is_needed = True
        original(*args, **kwargs)

    def switch(self, active: bool) -> None:
        for constructor in self._constructors:
            constructor.switch(active)
        for name in self._names:
            name.switch(active or self.is_needed)
