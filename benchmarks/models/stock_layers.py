"""Models made of two of PyG's own layers."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch_geometric.nn import (
    CGConv,
    EdgeConv,
    NNConv,
    PNAConv,
)
from torch_geometric.utils import degree

from adaptive_gnn.tools.datasets import GraphData

from .graphs import positions
from .workload import Workload, regression

OUTPUTS = 16


class Stack(nn.Module):
    """What follows the node features goes to every layer."""

    def __init__(self, inputs: int, width: int, convs: list[nn.Module]) -> None:
        super().__init__()
        self.encoder = nn.Linear(inputs, width)
        self.convs = nn.ModuleList(convs)
        self.head = nn.Linear(width, OUTPUTS)

    def forward(self, x: Tensor, *edges: Tensor) -> Tensor:
        x = self.encoder(x)
        for conv in self.convs:
            x = conv(x, *edges).relu()
        return self.head(x)


def stacked(
    graph: GraphData, width: int, convs: list[nn.Module], x: Tensor, *edge_attr: Tensor
) -> Workload:
    inputs = x, graph.edge_index, *edge_attr
    return regression(graph, Stack(x.size(1), width, convs), inputs, (graph.num_nodes, OUTPUTS))


def cgconv(graph: GraphData, width: int) -> Workload:
    """As in CGCNN, an edge's features are its length in a basis of Gaussians."""
    pos, (src, dst) = positions(graph), graph.edge_index
    distance = (pos[src] - pos[dst]).norm(dim=1, keepdim=True)
    basis = torch.exp(-(((distance - torch.linspace(0, 8, 41, device=pos.device)) / 0.2) ** 2))
    convs = [CGConv(width, dim=41) for _ in range(2)]
    return stacked(graph, width, convs, torch.randn(graph.num_nodes, 92), basis)


def edgeconv(graph: GraphData, width: int) -> Workload:
    convs = [EdgeConv(nn.Linear(2 * width, width), aggr="max") for _ in range(2)]
    return stacked(graph, width, convs, positions(graph))


def pna(graph: GraphData, width: int) -> Workload:
    histogram = degree(graph.edge_index[1], graph.num_nodes, dtype=torch.long).bincount().cpu()
    aggregators = ["mean", "min", "max", "std"]
    scalers = ["identity", "amplification", "attenuation"]
    convs = [PNAConv(width, width, aggregators, scalers, histogram) for _ in range(2)]
    return stacked(graph, width, convs, torch.randn(graph.num_nodes, width))


def nnconv(graph: GraphData, width: int) -> Workload:
    def edge_network() -> nn.Module:
        return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, width * width))

    convs = [NNConv(width, width, edge_network(), aggr="mean") for _ in range(2)]
    features = torch.randn(graph.num_nodes, 16), torch.randn(graph.num_edges, 8)
    return stacked(graph, width, convs, *features)
