"""Times a padded capture against eager calls, since padding adds to the GPU's work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from adaptive_gnn.replaying import cuda_graphs

_ROUNDS = 3


class Race:
    """The two take turns over the first calls after the capture."""

    def __init__(self) -> None:
        self._seconds: tuple[list[float], list[float]] = [], []

    @property
    def is_eagers_turn(self) -> bool:
        return len(self._seconds[True]) < len(self._seconds[False])

    def timed(self, run: Callable[[], Any]) -> Any:
        seconds, start = self._seconds[self.is_eagers_turn], cuda_graphs.backend.clock()
        result = run()
        seconds.append(cuda_graphs.backend.clock() - start)
        return result

    @property
    def is_over(self) -> bool:
        return len(self._seconds[True]) == _ROUNDS

    @property
    def is_lost(self) -> bool:
        replayed, eager = self._seconds
        return min(replayed) > min(eager)
