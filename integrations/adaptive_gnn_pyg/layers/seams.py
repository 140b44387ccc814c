"""The ``forward`` of each layer that can be served whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch_geometric import nn

from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.graph.ids import OutOfBounds
from adaptive_gnn.layers import linear
from adaptive_gnn_pyg.layers import (
    attention,
    generated,
    hetero_conv,
    mixtures,
    relational,
    simple,
    typed,
)
from adaptive_gnn_pyg.layers.unobserved import reducer_of
from adaptive_gnn_pyg.rebinding import scriptable

linear.register(nn.Linear)


def seam(kind: Any, whole: Callable[..., Any], compiles: bool = True) -> Seam:
    def serve(_: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        reduce = reducer_of(layer, kind)
        try:
            out = None if reduce is None else whole(layer, reduce, *args, **kwargs)
        except OutOfBounds:  # the layer's own code drops such an edge, or has its own error for it
            out = None
        if out is None:
            raise Declined
        return out

    def record(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        reduce = reducer_of(layer, kind)
        out = None if reduce is None else whole(layer, reduce, *args, **kwargs)
        return original(layer, *args, **kwargs) if out is None else out

    return scriptable(kind, "forward", serve, compiled=record if compiles else None)


_LAYERS = (
    seam(nn.GCNConv, simple.gcn),
    seam(nn.SAGEConv, simple.sage),
    seam(nn.GraphConv, simple.graph_conv),
    seam(nn.GINConv, simple.gin),
    seam(nn.GINEConv, simple.gine, compiles=False),
    seam(nn.RGCNConv, relational.rgcn, compiles=False),
    seam(nn.FastRGCNConv, relational.rgcn, compiles=False),
    seam(nn.GATConv, attention.gat),
    seam(nn.GATv2Conv, attention.gatv2),
    seam(nn.TransformerConv, attention.transformer),
    seam(nn.NNConv, mixtures.nn_conv),
    seam(nn.GMMConv, mixtures.gmm),
    seam(nn.FeaStConv, mixtures.feast),
)
typed.register(*_LAYERS)
SEAMS = (*_LAYERS, scriptable(nn.HeteroConv, "forward", hetero_conv.forward), generated.Calls())
