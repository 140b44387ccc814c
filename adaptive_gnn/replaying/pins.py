"""The indices from whose cached structure a captured step reads."""

from __future__ import annotations

from collections.abc import Iterable

from adaptive_gnn.replaying.scope import Pin
from adaptive_gnn.structure.content import Reading


class Pins:
    def __init__(self, pins: Iterable[Pin]) -> None:
        """A row needs no check of its own where its whole ``edge_index`` has one."""
        pins = list(pins)
        covered = {row for pin in pins if len(pin.rows) == 2 for row in pin.rows}
        self._pins = [pin for pin in pins if len(pin.rows) == 2 or pin.rows[0] not in covered]

    def hold(self) -> bool:
        """Whether each index still has the ids that the step found in it. It waits once."""
        readings = [(Reading(pin.tensor), pin.digests) for pin in self._pins]
        return all(reading.digests() == digests for reading, digests in readings)
