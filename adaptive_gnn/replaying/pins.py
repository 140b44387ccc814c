"""The indices from whose cached structure a captured step reads."""

from __future__ import annotations

from adaptive_gnn.replaying.scope import Pin

_AUDIT_INTERVAL = 64


class Pins:
    def __init__(self, pins: list[Pin]) -> None:
        self._pins, self._calls = pins, 0
        self._witnesses = [pair for pin in pins for pair in pin.witnesses]

    def hold(self) -> bool:
        """Whether each index still has the ids that it had in the capture."""
        self._calls += 1
        if self._calls % _AUDIT_INTERVAL == 0:
            for pin in self._pins:
                pin.audit()
        return all(tensor._version == version for tensor, version in self._witnesses)
