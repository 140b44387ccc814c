"""The dense steps of the attention layers, which eager and compiled calls share."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def per_head(layer: Any, x: Tensor) -> Tensor:
    return x.view(-1, layer.heads, layer.out_channels)


def folded(layer: Any, matrix: Tensor, vector: Tensor) -> Tensor:
    """Folds the attention vector into the linear map, which spares an edges x width tensor."""
    matrices = matrix.reshape(layer.heads, layer.out_channels, -1)
    return (matrices * vector.permute(1, 2, 0)).sum(1)


def gated(layer: Any, out: Tensor, skip: Tensor) -> Tensor:
    """``TransformerConv``'s blend, with ``beta=True``."""
    gate: Tensor = layer.lin_beta(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
    return gate * skip + (1 - gate) * out
