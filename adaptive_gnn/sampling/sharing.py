"""What lets threads and CUDA streams share a sampler, or one of its epochs."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.device.streams import publish, share

Item = TypeVar("Item")


def process_lock() -> Any:
    """A re-entrant lock for a module's state. A forked worker finds it free."""
    lock: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)
    return lock


def admit_stream(device: torch.device) -> None:
    """Call before the current stream reads anything that a sampler keeps on this device."""
    if device.type == "cuda":
        devices.current_stream(device.index)
        share(device.index)


def publish_all(*arrays: Tensor | None) -> None:
    for array in arrays:
        if array is not None:
            share(array.get_device())
            publish(array)


class InTurn(Iterator[Item]):
    """An epoch from which several threads may take mini-batches. Each goes to one of them."""

    def __init__(self, items: Iterator[Item], device: torch.device) -> None:
        self._items, self._device, self._lock = items, device, threading.RLock()

    def __next__(self) -> Item:
        with self._lock:
            admit_stream(self._device)
            return next(self._items)
