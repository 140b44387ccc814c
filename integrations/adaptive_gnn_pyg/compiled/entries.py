"""The compiled side of each seam. The rest of this package is imported by the first of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def forward_of(kind: Any) -> Callable[..., Any]:
    """For the seam on a layer's ``forward``, which has to be the original still."""

    def forward(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        from adaptive_gnn_pyg.compiled import layers

        out = layers.record(kind, layer, args, kwargs)
        return original(layer, *args, **kwargs) if out is None else out

    return forward


def scatter_of() -> Callable[..., Any]:
    def scatter(
        original: Any, src: Any, index: Any, dim: int = 0, dim_size: Any = None, reduce: str = "sum"
    ) -> Any:
        from adaptive_gnn_pyg.compiled import fusion

        return fusion.scatter(original, src, index, dim, dim_size, reduce)

    return scatter
