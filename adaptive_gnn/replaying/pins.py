"""The indices from whose cached structure a captured step reads."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from adaptive_gnn.device.scope import Pin
from adaptive_gnn.graph.content import Reading


class Pins:
    def __init__(self, pins: Iterable[Pin]) -> None:
        """A row needs no check of its own where its whole ``edge_index`` has one."""
        pins = list(pins)
        covered = {row for pin in pins if len(pin.rows) == 2 for row in pin.rows}
        self._pins = [pin for pin in pins if len(pin.rows) == 2 or pin.rows[0] not in covered]
        self._readings: list[Reading | None] = []

    def read(self) -> Pins:
        """Queues the check of each index that is still in its place."""
        self._readings = [
            Reading(pin.tensor) if pin.tensor.data_ptr() == pin.address else None
            for pin in self._pins
        ]
        return self

    def edited(self) -> list[Any]:
        """The storages that, when read, had other ids than the step found there. It waits once."""
        return [
            pin.storage
            for pin, reading in zip(self._pins, self._readings, strict=True)
            if reading is None or reading.digests() != pin.digests
        ]


class Refills:
    """The indices that are edited in place too often for cached structure to repay a capture."""

    def __init__(self) -> None:
        self.storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self._edited_once: weakref.WeakSet[Any] = weakref.WeakSet()

    def note(self, edited: list[Any]) -> None:
        self.storages.update(storage for storage in edited if storage in self._edited_once)
        self._edited_once.update(edited)

    def clear(self) -> None:
        self.storages.clear()
        self._edited_once.clear()
