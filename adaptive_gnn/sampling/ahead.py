"""Draws on the host while the caller trains. The work is only a guess, and may be dropped."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, Generic, TypeVar

import torch

from adaptive_gnn.device import devices
from adaptive_gnn.planning import sampling_policy as policy

Result = TypeVar("Result")

_busy: Any = threading.RLock()
"""A fork waits for it, or the child could inherit a lock that nobody will release."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy._at_fork_reinit
    )


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, thread_name_prefix="adaptive-gnn-ahead")


def _run(work: Callable[[], Result]) -> Result:
    with _busy:
        return work()


def pays(device: torch.device, items: int) -> bool:
    """For a draw of about so many nodes and edges."""
    is_on_host = device.type == "cpu" != devices.KERNEL_DEVICE
    return is_on_host and policy.samples_ahead(items, torch.get_num_threads())


class Ahead(Generic[Result]):
    """``work`` must have no effect but its result, and draw from no shared generator."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._future: Future[Result] | None = None
        self._process = os.getpid()
        with suppress(RuntimeError):  # no new threads once the interpreter is shutting down
            self._future = _executor(self._process).submit(_run, work)

    def take(self) -> Result | None:
        """None if the caller must do the work itself, and so meet any error in its own thread."""
        future, self._future = self._future, None
        if future is None or os.getpid() != self._process or future.cancel():
            return None
        return None if future.exception() else future.result()

    def __del__(self) -> None:
        if self._future is not None and os.getpid() == self._process:
            self._future.cancel()
