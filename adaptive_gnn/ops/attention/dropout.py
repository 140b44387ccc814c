"""The mask of attention dropout, drawn as PyTorch draws it for the weights themselves."""

from __future__ import annotations

import torch
from torch import Tensor


def draw_keep(
    num_edges: int, heads: int, probability: float, dtype: torch.dtype, device: torch.device
) -> Tensor | None:
    """``[num_edges, heads]``, true where dropout on weights of this ``dtype`` would keep one.

    The generator ends in the same state, too. Which number an element gets depends on the type
    and layout of the input, so a stand-in of full size exists for a moment.
    """
    if probability == 0:
        return None
    shape = (num_edges, heads)
    if device.type == "cuda" and probability < 1 and num_edges:
        stand_in = torch.empty(shape, dtype=dtype, device=device)
        return torch.native_dropout(stand_in, probability, True)[1]
    return torch.dropout(torch.ones(shape, dtype=dtype, device=device), probability, True).bool()
