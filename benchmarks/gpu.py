"""What the collectors time with, and on."""

from __future__ import annotations

import torch

from adaptive_gnn.device import availability
from adaptive_gnn.tools.tuning import corpus
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch


def gpu_stopwatch() -> Stopwatch:
    if not torch.cuda.is_available():
        raise ValueError("timings come from a GPU alone, and PyTorch sees none")
    if missing := availability.obstacle("cuda"):
        raise ValueError(missing)
    return Stopwatch(torch.device("cuda", 0))


def real_graphs(generated_only: bool) -> list[corpus.Recipe]:
    real = [] if generated_only else corpus.real()
    if not real and not generated_only:
        raise ValueError("ADAPTIVE_GNN_DATA holds no real graphs; set it, or pass --generated-only")
    return real
