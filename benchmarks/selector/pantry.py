"""Compiles the kernels of coming operators in other processes, while the GPU is being timed."""

from __future__ import annotations

import multiprocessing
import os
import random
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import AsyncResult

import torch

from adaptive_gnn.graph import Graph
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.kernels import searched_schedules
from adaptive_gnn.tools.tuning.subjects import Subject
from cupy_kernels.runtime import compile_ahead
from cupy_kernels.schedule import Schedule
from cupy_kernels.source import Source

_AHEAD = 16


def sources_of(subject: Subject, others: Sequence[Schedule]) -> set[Source]:
    """For edges that come in order, and for those that sorting moves."""
    sources: set[Source] = set()
    for ids in (torch.tensor([0, 1]), torch.tensor([1, 0])):
        case = Case(*subject, "", "", Graph.from_edges(ids, ids), "new")
        sources.update(map(case.source, [*searched_schedules(case), *others]))
    return sources


class Pantry:
    """Hands out operators that are compiled: a fresh one if there is one, else an earlier one."""

    def __init__(
        self,
        draw: Callable[[random.Random], Subject],
        capability: int,
        processes: int,
        others: Sequence[Schedule] = (),
    ) -> None:
        self._draw, self._others = draw, others
        self._compile = partial(compile_ahead, capability=capability)
        strangers = multiprocessing.active_children()
        self._pool = multiprocessing.get_context("fork").Pool(processes, os.nice, (10,))
        self._workers = [p for p in multiprocessing.active_children() if p not in strangers]
        self._ordered: set[int] = set()
        self._coming: deque[tuple[Subject, AsyncResult]] = deque()
        self._ready: list[Subject] = []

    def take(self, rng: random.Random) -> Subject:
        if not all(worker.is_alive() for worker in self._workers):
            raise OSError("a compiler process died; run again, with fewer --compilers")
        while len(self._coming) < _AHEAD:
            subject = self._draw(rng)
            sources = [s for s in sources_of(subject, self._others) if hash(s) not in self._ordered]
            self._ordered.update(map(hash, sources))
            self._coming.append((subject, self._pool.map_async(self._compile, sources, 1)))
        subject, compiling = self._coming[0]
        if self._ready and not compiling.ready():
            return rng.choice(self._ready)
        compiling.get()
        self._coming.popleft()
        self._ready.append(subject)
        return subject

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For timings that include the host, which busy cores slow down."""
        try:
            self._signal(signal.SIGSTOP)
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    def close(self) -> None:
        self._pool.terminate()
