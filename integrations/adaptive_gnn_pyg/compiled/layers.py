"""The layers that are recorded whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch_geometric import nn

from adaptive_gnn_pyg.compiled import attention, inputs, simple

_LAYERS: dict[type, Callable[..., Any]] = {
    nn.GCNConv: simple.gcn,
    nn.SAGEConv: simple.sage,
    nn.GINConv: simple.gin,
    nn.GATConv: attention.gat,
    nn.GATv2Conv: attention.gatv2,
    nn.TransformerConv: attention.transformer,
}


def record(kind: Any, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The layer's result, or None if its own code has to be recorded."""
    reduce = inputs.reduction_of(layer, kind) if kind in _LAYERS else None
    return None if reduce is None else _LAYERS[kind](layer, reduce, *args, **kwargs)
