"""GatedGCN (Bresson and Laurent 2017) in the style of GraphGPS, with its own `aggregate`."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import (
    MessagePassing,
)
from torch_geometric.utils import scatter

from adaptive_gnn.tools.datasets import GraphData

from .workload import Workload, regression


class GatedLayer(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.value, self.edge, self.target, self.source = (
            nn.Linear(width, width) for _ in range(5)
        )
        self.node_norm, self.edge_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, x: Tensor, e: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        new_x, new_e = self.propagate(
            edge_index,
            own=self.own(x),
            value=self.value(x),
            target=self.target(x),
            source=self.source(x),
            edge=self.edge(e),
        )
        return x + F.relu(self.node_norm(new_x)), e + F.relu(self.edge_norm(new_e))

    def message(self, target_i: Tensor, source_j: Tensor, edge: Tensor) -> Tensor:
        self.logits: Tensor | None = target_i + source_j + edge
        return torch.sigmoid(self.logits)

    def aggregate(self, gate: Tensor, index: Tensor, value_j: Tensor, value: Tensor) -> Tensor:
        total = scatter(gate * value_j, index, 0, value.size(0), reduce="sum")
        return total / (scatter(gate, index, 0, value.size(0), reduce="sum") + 1e-6)

    def update(self, mean: Tensor, own: Tensor) -> tuple[Tensor, Tensor | None]:
        logits, self.logits = self.logits, None
        return own + mean, logits


class GatedGCN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.node_encoder = nn.Linear(32, width)
        self.edge_encoder = nn.Linear(4, width)
        self.layers = nn.ModuleList(GatedLayer(width) for _ in range(2))
        self.head = nn.Linear(width, 16)

    def forward(self, x: Tensor, e: Tensor, edge_index: Tensor) -> Tensor:
        x, e = self.node_encoder(x), self.edge_encoder(e)
        for layer in self.layers:
            x, e = layer(x, e, edge_index)
        return self.head(x)


def build(graph: GraphData, width: int) -> Workload:
    inputs = torch.randn(graph.num_nodes, 32), torch.randn(graph.num_edges, 4), graph.edge_index
    return regression(graph, GatedGCN(width), inputs, (graph.num_nodes, 16))
