"""The collectors' one source of times."""

from __future__ import annotations

import torch

from adaptive_gnn import devices
from adaptive_gnn.selector.tuning.stopwatch import Stopwatch


def gpu_stopwatch() -> Stopwatch:
    if not torch.cuda.is_available():
        raise ValueError("timings come from a GPU alone, and PyTorch sees none")
    if missing := devices.obstacle("cuda"):
        raise ValueError(missing)
    return Stopwatch(torch.device("cuda", 0))
