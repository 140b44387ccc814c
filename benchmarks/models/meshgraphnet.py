"""MeshGraphNet (Pfaff et al. 2021), in plain PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from adaptive_gnn.tools.datasets import GraphData

from .workload import Workload, regression


def mlp(inputs: int, width: int, outputs: int, norm: bool = True) -> nn.Module:
    layers = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    layers.append(nn.Linear(width, outputs))
    return nn.Sequential(*layers, nn.LayerNorm(outputs)) if norm else nn.Sequential(*layers)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge_mlp = mlp(3 * width, width, width)
        self.node_mlp = mlp(2 * width, width, width)

    def forward(self, x: Tensor, e: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        src, dst = edge_index
        e = e + self.edge_mlp(torch.cat([x[src], x[dst], e], dim=-1))
        received = torch.zeros_like(x)
        received.index_add_(0, dst, e)
        return x + self.node_mlp(torch.cat([x, received], dim=-1)), e


class MeshGraphNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.node_encoder = nn.Linear(12, width)
        self.edge_encoder = nn.Linear(4, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(2))
        self.decoder = mlp(width, width, 3, norm=False)

    def forward(self, x: Tensor, e: Tensor, edge_index: Tensor) -> Tensor:
        x, e = self.node_encoder(x), self.edge_encoder(e)
        for block in self.blocks:
            x, e = block(x, e, edge_index)
        return self.decoder(x)


def build(graph: GraphData, width: int) -> Workload:
    inputs = torch.randn(graph.num_nodes, 12), torch.randn(graph.num_edges, 4), graph.edge_index
    return regression(graph, MeshGraphNet(width), inputs, (graph.num_nodes, 3))
