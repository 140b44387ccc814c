"""Spreads serial kernels over threads, in a way that survives ``fork``."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import torch


@cache
def _executor(process: int) -> ThreadPoolExecutor:
    """One per process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="adaptive-gnn")


def run_ranges(work: Callable[[int, int], None], ranges: Sequence[tuple[int, int]]) -> None:
    """Calls ``work`` on every range, on as many threads as PyTorch may use."""
    pending = deque(ranges)

    def drain() -> None:
        while True:
            try:
                begin, end = pending.popleft()
            except IndexError:
                return
            work(begin, end)

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # no new threads once the interpreter is shutting down
            for _ in range(min(torch.get_num_threads(), len(ranges)) - 1):
                helpers.append(_executor(os.getpid()).submit(drain))
        drain()
    finally:
        # Even on Ctrl-C, no kernel may outlive the caller's tensors.
        pending.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
