"""How the threads of an epoch wait for one another, and learn that it has been left."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from adaptive_gnn.storage.loading.crew import Stopped


class Signals:
    """One lock serves all, since the garbage collector may take it in any thread."""

    def __init__(self, changed: threading.Condition) -> None:
        self.changed, self.stop = changed, threading.Event()

    def wait_for(self, condition: Callable[[], object]) -> None:
        with self.changed:
            self.changed.wait_for(lambda: self.stop.is_set() or condition())
        if self.stop.is_set():
            raise Stopped

    def post(self, change: Callable[..., object], *arguments: Any) -> None:
        with self.changed:
            change(*arguments)
            self.changed.notify_all()
