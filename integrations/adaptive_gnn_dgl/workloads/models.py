"""Two-layer models made of DGL's own layers with their default arguments."""

from __future__ import annotations

from typing import Any

import dgl.function as fn
import torch
from dgl.nn import AvgPooling, GATConv, GATv2Conv, GINConv, GraphConv, SAGEConv
from dgl.nn.functional import edge_softmax
from torch import Tensor, nn

from adaptive_gnn.tools.workloads.framework import HEADS, check_model, perceptron


class TransformerConv(nn.Module):
    """PyG's layer in DGL's built-in functions, since `DotGatConv` has one projection, not four."""

    def __init__(self, inputs: int, per_head: int, heads: int) -> None:
        super().__init__()
        self.lin_key, self.lin_query, self.lin_value, self.lin_skip = (
            nn.Linear(inputs, heads * per_head) for _ in range(4)
        )
        self._shape, self._scale = (-1, heads, per_head), per_head**-0.5

    def forward(self, graph: Any, x: Tensor) -> Tensor:
        with graph.local_scope():
            graph.srcdata["key"] = self.lin_key(x).view(self._shape)
            graph.srcdata["value"] = self.lin_value(x).view(self._shape)
            graph.dstdata["query"] = self.lin_query(x).view(self._shape)
            graph.apply_edges(fn.u_dot_v("key", "query", "score"))
            graph.edata["weight"] = edge_softmax(graph, graph.edata.pop("score") * self._scale)
            graph.update_all(fn.u_mul_e("value", "weight", "message"), fn.sum("message", "out"))
            return graph.dstdata["out"].flatten(1) + self.lin_skip(x)


_ATTENTION = {"gat": GATConv, "gatv2": GATv2Conv, "transformer": TransformerConv}
_SAGE = {"sage-sum": "gcn", "sage-mean": "mean", "sage-max": "pool"}
"""DGL has no plain sum or max; these aggregators are built on them."""


def _layer(name: str, inputs: int, width: int, outputs: int, heads: int) -> nn.Module:
    if name == "gcn":
        return GraphConv(inputs, outputs)
    if name == "gin":
        return GINConv(perceptron(inputs, width, outputs))
    if name in _ATTENTION:
        return _ATTENTION[name](inputs, outputs // heads, heads)
    return SAGEConv(inputs, outputs, _SAGE[name])


class Model(nn.Module):
    """One of `MODELS`. Gives a row of logits per node, or per graph if `pooled`.

    With `portable`, dropout is drawn on the host, so that a seed gives one run on every device.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        width: int,
        outputs: int,
        dropout: float,
        portable: bool = False,
    ) -> None:
        super().__init__()
        check_model(name, width)
        self.first = _layer(name, inputs, width, width, HEADS)
        self.second = _layer(name, width, width, outputs, 1)
        self.pool, self.dropout, self.portable = AvgPooling(), dropout, portable

    def forward(self, graph: Any, x: Tensor, pooled: bool) -> Tensor:
        x = self.first(graph, x).flatten(1).relu()
        if self.portable:
            x = x * torch.dropout(torch.ones(x.shape), self.dropout, self.training).to(x.device)
        else:
            x = torch.dropout(x, self.dropout, self.training)
        x = self.second(graph, x).flatten(1)
        return self.pool(graph, x) if pooled else x
