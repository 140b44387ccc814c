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
