"""The threads of an epoch: how they share work, wait for one another, and stop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import count
from typing import Any

THREAD_NAME = "adaptive-gnn-loader"


class Stopped(Exception):
    """Unwinds the work of an epoch that has been left."""


class Signals:
    """Wakes and stops threads. One lock serves all, since the garbage collector may take it."""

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


def settle(futures: Iterable[Future[Any]]) -> None:
    """Returns once none of them can touch memory any more."""
    wait([future for future in futures if not future.cancel()])


class Crew(ThreadPoolExecutor):
    """Threads that end with their ``with`` block, unlike those of the operators' pool."""

    def __init__(self, size: int, stop: threading.Event) -> None:
        super().__init__(size, THREAD_NAME)
        self.size, self._stop = size, stop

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
