"""EGNN (Satorras et al. 2021), which moves the coordinates too, in plain PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from adaptive_gnn.tools.datasets import GraphData

from .graphs import positions
from .workload import Workload, regression


def segment_sum(values: Tensor, segments: Tensor, count: int) -> Tensor:
    index = segments.unsqueeze(-1).expand(-1, values.size(1))
    return values.new_zeros(count, values.size(1)).scatter_add_(0, index, values)


def segment_mean(values: Tensor, segments: Tensor, count: int) -> Tensor:
    sizes = segment_sum(torch.ones_like(values), segments, count)
    return segment_sum(values, segments, count) / sizes.clamp(min=1)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.phi_e = nn.Sequential(
            nn.Linear(2 * width + 1, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.phi_x = nn.Sequential(
            nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1, bias=False)
        )
        self.phi_h = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, h: Tensor, pos: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        j, i = edge_index
        offset = pos[i] - pos[j]
        squared = (offset**2).sum(dim=1, keepdim=True)
        m = self.phi_e(torch.cat([h[i], h[j], squared], dim=1))
        pos = pos + segment_mean(offset * self.phi_x(m), i, pos.size(0))
        return h + self.phi_h(torch.cat([h, segment_sum(m, i, h.size(0))], dim=1)), pos


class EGNN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(16, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(2))
        self.out = nn.Linear(width, 16)

    def forward(self, h: Tensor, pos: Tensor, edge_index: Tensor) -> tuple[Tensor, Tensor]:
        h, start = self.embed(h), pos
        for layer in self.layers:
            h, pos = layer(h, pos, edge_index)
        return self.out(h), pos - start


def build(graph: GraphData, width: int) -> Workload:
    nodes = graph.num_nodes
    inputs = torch.randn(nodes, 16), positions(graph), graph.edge_index
    return regression(graph, EGNN(width), inputs, (nodes, 16), (nodes, 3))
