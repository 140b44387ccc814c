"""Random numbers that belong to ids, and are the same on every device."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.randomness import Key


def variates(ids: Tensor, key: Key, batches: Tensor | None = None) -> Tensor:
    """float64, uniform between 0 and 1 and never either. Equal ids get equal numbers.

    ``batches``, int64 and laid out like ``ids``, gives each id's row in a group of mini-batches.
    """
    ids = ids.long().contiguous()
    out = torch.empty_like(ids, dtype=torch.float64)
    batches = None if batches is None else batches.contiguous()
    backend_for(ids).draw_variates(key, ids, batches, out)
    return out


def integers(count: int, below: int, key: Key, device: torch.device) -> Tensor:
    """Independent and uniform in ``[0, below)``."""
    draws = variates(torch.arange(count, device=device), key)
    return draws.mul_(below).long().clamp_(max=below - 1)
