"""Takes our keys from DGL's generator, so that ``dgl.seed`` governs them."""

from __future__ import annotations

import dgl
import torch
from torch.utils.data import get_worker_info

from adaptive_gnn.sampling.randomness import Key


def draw_key() -> Key:
    """Forked workers inherit one state of the generator, so their number counts too."""
    drawn = int(dgl.random.choice(2**62, 1))
    key = Key(drawn, pinned=torch.are_deterministic_algorithms_enabled())
    worker = get_worker_info()
    return key if worker is None else key.derive("worker", worker.id)


def reseed(key: Key) -> None:
    """Sets the generator of this thread."""
    dgl.seed(key.seed % 2**31)
