"""One thread for work that no call waits for. It never touches the GPU, and ends when idle."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")

_lock = threading.Lock()
_queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
"""The first is under way."""


def is_wanted() -> bool:
    """False once the program has ended, which waits for this thread."""
    return threading.main_thread().is_alive()


def _work() -> None:
    while True:
        future, work = _queue[0]
        try:
            future.set_result(work()) if is_wanted() else future.cancel()
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)
        with _lock:
            _queue.popleft()
            if not _queue:
                return


def submit(work: Callable[[], _T]) -> Future[_T]:
    future: Future[_T] = Future()
    with _lock:
        _queue.append((future, work))
        if len(_queue) == 1:
            try:
                threading.Thread(target=_work, name="adaptive-gnn compiler").start()
            except RuntimeError:  # the interpreter is ending, or may have no more threads
                _queue.pop()[0].cancel()
    return future


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _queue.clear()


os.register_at_fork(after_in_child=_forget)
