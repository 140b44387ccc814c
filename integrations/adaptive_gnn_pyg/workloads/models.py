"""Two-layer models made of PyG's own layers with their default arguments."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch_geometric.nn import (
    GATConv,
    GATv2Conv,
    GCNConv,
    GINConv,
    SAGEConv,
    TransformerConv,
    global_mean_pool,
)

from adaptive_gnn.tools.workloads.framework import HEADS, check_model, perceptron

_ATTENTION = {"gat": GATConv, "gatv2": GATv2Conv, "transformer": TransformerConv}


def _layer(name: str, inputs: int, width: int, outputs: int, heads: int) -> nn.Module:
    if name == "gcn":
        return GCNConv(inputs, outputs)
    if name == "gin":
        return GINConv(perceptron(inputs, width, outputs))
    if name in _ATTENTION:
        return _ATTENTION[name](inputs, outputs // heads, heads=heads)
    return SAGEConv(inputs, outputs, aggr=name.removeprefix("sage-"))


class Model(nn.Module):
    """One of `MODELS`. Gives a row of logits per node, or per graph when `batch` is passed."""

    def __init__(self, name: str, inputs: int, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        check_model(name, width)
        self.first = _layer(name, inputs, width, width, HEADS)
        self.second = _layer(name, width, width, outputs, 1)
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        x = self.first(x, edge_index).relu()
        x = self.second(torch.dropout(x, self.dropout, self.training), edge_index)
        return x if batch is None else global_mean_pool(x, batch)
