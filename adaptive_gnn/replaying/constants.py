"""Tables of integers that our code sends to the GPU, which a capture could not do by itself."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn.device.scope import Obstructed
from adaptive_gnn.replaying import reasons

_ROOM = 2
"""For each number of the rehearsal, since padding adds tables of its own."""


class Constants:
    """Of one watched call. Those of a capture lie outside its pool, and are zeros until it ends."""

    def __init__(self, rehearsal: Constants | None) -> None:
        self._numbers: list[int] = []
        self._starts: dict[tuple[int, ...], int] = {}
        self._device: torch.device | None = None
        self._is_capture = rehearsal is not None
        self.memory: Tensor | None = None
        if rehearsal is not None and rehearsal._device is not None:
            room = _ROOM * rehearsal._count
            self.memory = torch.zeros(room, dtype=torch.int64, device=rehearsal._device)
        self._count: int = 0

    def sent(self, numbers: Sequence[int], device: torch.device) -> Tensor:
        """Nobody may write to it."""
        self._device, self._count = device, self._count + len(numbers)
        if not self._is_capture:
            return _on_host(numbers).to(device, non_blocking=True)
        if (key := tuple(numbers)) not in self._starts:
            self._starts[key] = len(self._numbers)
            self._numbers += key
        if self.memory is None or len(self.memory) < len(self._numbers):
            raise Obstructed(reasons.UNSTEADY)
        return self.memory.narrow(0, self._starts[key], len(key))

    def fill(self) -> None:
        """After the capture."""
        if self.memory is not None:
            self.memory[: len(self._numbers)] = _on_host(self._numbers)


def _on_host(numbers: Sequence[int]) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")
