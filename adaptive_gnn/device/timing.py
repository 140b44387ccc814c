"""The time that one launch takes on the GPU, which is found out later and without a wait."""

from __future__ import annotations

import torch

from adaptive_gnn.device.launcher import Kernel

_HELD_CYCLES = 2**17
"""An idle GPU is held up meanwhile, or the time would include the host's for the launch."""


class Timing:
    def __init__(self) -> None:
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._is_queued = False

    def around(self, kernel: Kernel) -> Kernel:
        def run(blocks: int, stream: int, words: list[int]) -> None:
            current = torch.cuda.current_stream()
            torch.cuda._sleep(_HELD_CYCLES)
            self._start.record(current)
            kernel.run(blocks, stream, words)
            self._end.record(current)
            self._is_queued = True

        return kernel._replace(run=run)

    def seconds(self) -> float | None:
        """None until the GPU has got that far."""
        if self._is_queued and self._end.query():
            return float(self._start.elapsed_time(self._end)) / 1e3
        return None
