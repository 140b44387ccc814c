"""Threads that live no longer than an epoch, unlike those of the operators' pool."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import count
from typing import Any

THREAD_NAME = "adaptive-gnn-loader"


class Stopped(Exception):
    """Unwinds the work of an epoch that has been left."""


def settle(futures: Iterable[Future[Any]]) -> None:
    """Returns once none of them can touch memory any more."""
    wait([future for future in futures if not future.cancel()])


class Crew:
    def __init__(self, size: int, stop: threading.Event) -> None:
        self.size, self._stop = size, stop
        self._executor = ThreadPoolExecutor(size, THREAD_NAME)
        self.submit = self._executor.submit

    def check(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def run(self, work: Callable[[int, int], object], tasks: int, width: int | None = None) -> None:
        """Calls ``work(task, hand)`` for each task. Calls that overlap differ in ``hand``."""
        numbers, failed = count(), threading.Event()

        def drain(hand: int) -> None:
            try:
                while (task := next(numbers)) < tasks and not failed.is_set():
                    self.check()
                    work(task, hand)
            except BaseException:
                failed.set()
                raise

        others: list[Future[None]] = []
        try:
            for hand in range(1, min(tasks, self.size, width or self.size)):
                others.append(self.submit(drain, hand))
            drain(0)
        finally:
            settle(others)
        for other in others:
            if not other.cancelled():
                other.result()

    def share(self, work: Callable[[int, int], object], items: int) -> None:
        """Calls ``work(first, last)`` on ranges that cover so many items."""
        parts = min(items, self.size)
        self.run(lambda part, _: work(items * part // parts, items * (part + 1) // parts), parts)

    def dismiss(self) -> None:
        self._executor.shutdown()
