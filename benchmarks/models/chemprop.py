"""Messages on directed bonds (Yang et al. 2019), in the style of Chemprop: plain PyTorch."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adaptive_gnn.tools.datasets import GraphData

from .graphs import members
from .workload import Workload, regression

ATOM_FEATURES, BOND_FEATURES = 72, 14


def pooled(values: Tensor, ids: Tensor, count: int, reduce: str = "sum") -> Tensor:
    index = ids.unsqueeze(1).repeat(1, values.shape[1])
    out = torch.zeros(count, values.shape[1], dtype=values.dtype, device=values.device)
    return out.scatter_reduce_(0, index, values, reduce=reduce, include_self=False)


class DirectedMPNN(nn.Module):
    def __init__(self, width: int, depth: int = 3) -> None:
        super().__init__()
        self.depth = depth
        self.start = nn.Linear(ATOM_FEATURES + BOND_FEATURES, width, bias=False)
        self.step = nn.Linear(width, width, bias=False)
        self.finish = nn.Linear(ATOM_FEATURES + width, width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 12))

    def forward(
        self,
        atoms: Tensor,
        bonds: Tensor,
        edge_index: Tensor,
        reverse: Tensor,
        batch: Tensor,
        molecules: int,
    ) -> Tensor:
        initial = self.start(torch.cat([atoms[edge_index[0]], bonds], dim=1))
        h = F.relu(initial)
        for _ in range(self.depth - 1):
            incoming = pooled(h, edge_index[1], len(atoms))
            h = F.relu(initial + self.step(incoming[edge_index[0]] - h[reverse]))
        incoming = pooled(h, edge_index[1], len(atoms))
        x = F.relu(self.finish(torch.cat([atoms, incoming], dim=1)))
        return self.head(pooled(x, batch, molecules, "mean"))


def build(graph: GraphData, width: int) -> Workload:
    batch, molecules = members(graph)
    atoms = torch.randn(graph.num_nodes, ATOM_FEATURES)
    bonds = torch.randn(graph.num_edges // 2, BOND_FEATURES).repeat_interleave(2, dim=0)
    inputs = atoms, bonds, graph.edge_index, torch.arange(graph.num_edges) ^ 1, batch, molecules
    return regression(graph, DirectedMPNN(width), inputs, (molecules, 12))
