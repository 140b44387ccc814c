"""The linear maps of whole layers, outside ``torch.compile``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from adaptive_gnn.ops.attention.packed import side_by_side
from adaptive_gnn.ops.columns import linear
from adaptive_gnn_pyg.layers.unobserved import affine_of


def product(module: Any, x: Tensor) -> Any:
    affine = affine_of(module, x)
    return module(x) if affine is None else linear(x, *affine)


def joined_product(layer: Any, x: Tensor, modules: list[Any], order: Sequence[int]) -> Any:
    """The results of these modules side by side in this order, if all are plain linear maps.

    They are listed as stock code calls them, which is when a lazy one draws its weights.
    """
    affines = []
    for module in modules:
        if (affine := affine_of(module, x)) is None:
            return None
        affines.append(affine)
    return side_by_side(x, (layer.heads, layer.out_channels), [affines[i] for i in order])
