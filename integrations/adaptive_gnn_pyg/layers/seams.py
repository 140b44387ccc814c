"""The ``forward`` of each layer that can be served whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch_geometric import nn

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.graph.presumed import OutOfBounds
from adaptive_gnn_pyg.compiled import entries
from adaptive_gnn_pyg.layers import attention, relational, simple
from adaptive_gnn_pyg.layers.unobserved import reduction_of
from adaptive_gnn_pyg.rebinding import scriptable

_LAYERS: dict[Any, Callable[..., Any]] = {
    nn.GCNConv: simple.gcn,
    nn.SAGEConv: simple.sage,
    nn.GraphConv: simple.graph_conv,
    nn.GINConv: simple.gin,
    nn.RGCNConv: relational.rgcn,
    nn.FastRGCNConv: relational.rgcn,
    nn.GATConv: attention.gat,
    nn.GATv2Conv: attention.gatv2,
    nn.TransformerConv: attention.transformer,
}


def _seam(kind: Any, whole: Callable[..., Any]) -> Seam:
    def forward(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        reduce = reduction_of(layer, kind)
        try:
            out = None if reduce is None else whole(layer, reduce, *args, **kwargs)
        except OutOfBounds:  # the layer's own code drops such an edge, or has its own error for it
            out = None
        return original(layer, *args, **kwargs) if out is None else out

    return scriptable(kind, "forward", forward, compiled=entries.forward_of(kind))


SEAMS = tuple(_seam(kind, whole) for kind, whole in _LAYERS.items())
