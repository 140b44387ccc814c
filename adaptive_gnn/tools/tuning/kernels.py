"""Compiles the kernels of a case side by side, before its timing starts."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from adaptive_gnn.planning.selector import rule
from adaptive_gnn.planning.selector.menu import Shape, menu_for
from adaptive_gnn.tools.tuning.case import Case
from cupy_kernels.runtime import compile_ahead
from cupy_kernels.schedule import Schedule
from cupy_kernels.source import Source


def searched_schedules(case: Case) -> list[Schedule]:
    """One for each kernel that a search may run, whether or not the graph is reused."""
    problem = case.problem(with_profile=False)
    menu = menu_for(problem._replace(reused=False, is_grouped=False))
    return [rule.choose(problem), *(menu.schedule(i, 0) for i in range(len(menu.shapes)))]


class Kernels:
    """Knows which sources are compiled. The results reach the launches through the disk cache."""

    def __init__(self, capability: int) -> None:
        self.seconds = 0.0
        self._capability = capability
        self._compiled: set[int] = set()

    def missing(self, case: Case, schedules: Iterable[Schedule]) -> list[Source]:
        distinct = {(Shape.of(s), s.vector_bytes): s for s in schedules}.values()
        return [
            source for source in map(case.source, distinct) if hash(source) not in self._compiled
        ]

    def compile(self, sources: Iterable[Source]) -> None:
        began, sources = time.monotonic(), set(sources)
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            list(pool.map(compile_ahead, sources, [self._capability] * len(sources)))
        finally:
            pool.shutdown(cancel_futures=True)
        self._compiled.update(map(hash, sources))
        self.seconds += time.monotonic() - began
