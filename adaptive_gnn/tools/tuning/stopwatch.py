"""Times calls on a GPU, with or without the host's share."""

from __future__ import annotations

from collections.abc import Callable

import torch

from adaptive_gnn.tools.workloads.meters import time_once

_FEWEST_CYCLES, _MOST_CYCLES = 2**15, 2**29


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        torch.cuda.set_device(device)
        self.device = device
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._cycles_per_call = _FEWEST_CYCLES

    def on_device(self, run: Callable[[], object], calls: int) -> float:
        """Seconds a call, without the host's share: the GPU is held up until all are queued."""
        cycles = self._cycles_per_call
        while cycles <= _MOST_CYCLES:
            torch.cuda._sleep(cycles * (calls + 1))
            self._start.record()
            for _ in range(calls):
                run()
            self._end.record()
            was_held = not self._start.query()
            self._end.synchronize()
            if was_held:
                # One stall of the host should not slow down all later timings.
                needed = min(cycles, 2 * self._cycles_per_call)
                self._cycles_per_call = max(needed * 15 // 16, _FEWEST_CYCLES)
                return self._start.elapsed_time(self._end) / 1e3 / calls
            cycles *= 2
        raise RuntimeError("launches wait for the GPU; is CUDA_LAUNCH_BLOCKING set?")

    def end_to_end(self, run: Callable[[], object]) -> float:
        """Seconds, with the host's share."""
        return time_once(run, self.device)

    def free_bytes(self) -> int:
        unused = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + unused
