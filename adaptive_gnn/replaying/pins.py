"""The indices from whose cached structure a captured step reads."""

from __future__ import annotations

from collections.abc import Iterable

from adaptive_gnn.device.scope import Pin
from adaptive_gnn.graph.content import Reading


class Pins:
    def __init__(self, pins: Iterable[Pin]) -> None:
        """A row needs no check of its own where its whole ``edge_index`` has one."""
        pins = list(pins)
        covered = {row for pin in pins if len(pin.rows) == 2 for row in pin.rows}
        self._pins = [pin for pin in pins if len(pin.rows) == 2 or pin.rows[0] not in covered]
        self._readings: list[Reading] = []

    def read(self) -> Pins:
        """Queues the check of each index that is still in its place."""
        pins = self._pins
        self._readings = [Reading(p.tensor) for p in pins if p.tensor.data_ptr() == p.address]
        return self

    def hold(self) -> bool:
        """Whether each, when it was read, had the ids that the step found in it. It waits once."""
        found = [reading.digests() for reading in self._readings]
        return found == [pin.digests for pin in self._pins]
