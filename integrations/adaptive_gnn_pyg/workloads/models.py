"""Two-layer models made of PyG's own layers with their default arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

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

Layers = tuple[nn.Module, nn.Module]


def _gcn(inputs: int, width: int, outputs: int) -> Layers:
    return GCNConv(inputs, width), GCNConv(width, outputs)


def _gin(inputs: int, width: int, outputs: int) -> Layers:
    return GINConv(perceptron(inputs, width, width)), GINConv(perceptron(width, width, outputs))


def _sage(inputs: int, width: int, outputs: int, aggr: str) -> Layers:
    return SAGEConv(inputs, width, aggr=aggr), SAGEConv(width, outputs, aggr=aggr)


def _attention(inputs: int, width: int, outputs: int, layer: type[nn.Module]) -> Layers:
    """As in the GAT paper: eight heads that share the hidden width, then one."""
    return layer(inputs, width // HEADS, heads=HEADS), layer(width, outputs)


_LAYERS: dict[str, Callable[[int, int, int], Layers]] = {
    "gcn": _gcn,
    "gin": _gin,
    "sage-sum": partial(_sage, aggr="sum"),
    "sage-mean": partial(_sage, aggr="mean"),
    "sage-max": partial(_sage, aggr="max"),
    "gat": partial(_attention, layer=GATConv),
    "gatv2": partial(_attention, layer=GATv2Conv),
    "transformer": partial(_attention, layer=TransformerConv),
}


class Model(nn.Module):
    """One of `MODELS`. Gives a row of logits per node, or per graph when `batch` is passed."""

    def __init__(self, name: str, inputs: int, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        check_model(name, width)
        self.first, self.second = _LAYERS[name](inputs, width, outputs)
        self.dropout = dropout

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        x = self.first(x, edge_index).relu()
        x = self.second(torch.dropout(x, self.dropout, self.training), edge_index)
        return x if batch is None else global_mean_pool(x, batch)
