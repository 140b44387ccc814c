"""The layers that are recorded whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch_geometric import nn

from adaptive_gnn import reporting
from adaptive_gnn_pyg.compiled import attention, inputs, simple, sizes

_LAYERS: dict[type, Callable[..., Any]] = {
    nn.GCNConv: simple.gcn,
    nn.SAGEConv: simple.sage,
    nn.GINConv: simple.gin,
    nn.GATConv: attention.gat,
    nn.GATv2Conv: attention.gatv2,
    nn.TransformerConv: attention.transformer,
}


def _stock_waits(kind: Any, layer: Any) -> bool:
    """Replacing self loops reads the ids, which ends a compiled graph or a CUDA graph."""
    if kind is nn.GCNConv:
        return bool(layer.normalize and layer.add_self_loops and not layer.cached)
    return (kind is nn.GATConv or kind is nn.GATv2Conv) and layer.add_self_loops


def _is_small(
    kind: Any, layer: Any, x: Any = None, edge_index: Any = None, *_: Any, **__: Any
) -> bool:
    source = x[0] if isinstance(x, (tuple, list)) and len(x) == 2 else x
    if not (inputs.is_edge_index(edge_index) and inputs.is_features(source, edge_index)):
        return False
    width = source.shape[1]
    if kind is not nn.SAGEConv and kind is not nn.GINConv:
        width = layer.out_channels * (1 if kind is nn.GCNConv else layer.heads)
    return not sizes.repay(edge_index.device.type, edge_index.shape[1], width)


def record(kind: Any, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The layer's result, or None if its own code has to be recorded."""
    reduce = inputs.reduction_of(layer, kind) if kind in _LAYERS else None
    if reduce is None:
        return None
    is_optional = not (reporting.strict or _stock_waits(kind, layer))
    if is_optional and _is_small(kind, layer, *args, **kwargs):
        return None
    return _LAYERS[kind](layer, reduce, *args, **kwargs)
