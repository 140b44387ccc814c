"""PaiNN (Schütt et al. 2021), with a vector of shape [3, width] an atom, in plain PyTorch."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from adaptive_gnn.tools.datasets import GraphData

from .graphs import positions
from .workload import Workload, regression

CUTOFF = 6.0
WAVES = 20


class Message(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.phi = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 3 * width))
        self.filter = nn.Linear(WAVES, 3 * width)

    def forward(
        self,
        s: Tensor,
        v: Tensor,
        edge_index: Tensor,
        basis: Tensor,
        envelope: Tensor,
        direction: Tensor,
    ) -> tuple[Tensor, Tensor]:
        j, i = edge_index
        gates = self.phi(s)[j] * (self.filter(basis) * envelope)
        scalar, along, carried = torch.split(gates, self.width, dim=-1)
        vector = along[:, None, :] * direction[:, :, None] + carried[:, None, :] * v[j]
        ds = torch.zeros_like(s).index_add(0, i, scalar)
        dv = torch.zeros_like(v).index_add(0, i, vector)
        return s + ds, v + dv


class Update(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.mix = nn.Linear(width, 2 * width, bias=False)
        self.net = nn.Sequential(
            nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, 3 * width)
        )

    def forward(self, s: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        u, w = torch.split(self.mix(v), self.width, dim=-1)
        length = torch.sqrt((w**2).sum(dim=1) + 1e-8)
        a_ss, a_sv, a_vv = torch.split(self.net(torch.cat([s, length], -1)), self.width, dim=-1)
        return s + a_ss + a_sv * (u * w).sum(dim=1), v + a_vv[:, None, :] * u


class PaiNN(nn.Module):
    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(100, width)
        self.register_buffer("frequencies", torch.arange(1, WAVES + 1) * math.pi / CUTOFF)
        self.messages = nn.ModuleList(Message(width) for _ in range(2))
        self.updates = nn.ModuleList(Update(width) for _ in range(2))
        self.head = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 16))

    def forward(self, z: Tensor, pos: Tensor, edge_index: Tensor) -> Tensor:
        offset = pos[edge_index[0]] - pos[edge_index[1]]
        distance = torch.norm(offset, dim=1, keepdim=True)
        direction = offset / distance
        basis = torch.sin(distance * self.frequencies) / distance
        envelope = 0.5 * (torch.cos(distance * math.pi / CUTOFF) + 1) * (distance < CUTOFF)
        s = self.embedding(z)
        v = s.new_zeros(s.size(0), 3, s.size(1))
        for message, update in zip(self.messages, self.updates, strict=True):
            s, v = update(*message(s, v, edge_index, basis, envelope, direction))
        return self.head(s)


def build(graph: GraphData, width: int) -> Workload:
    inputs = torch.randint(1, 10, (graph.num_nodes,)), positions(graph), graph.edge_index
    return regression(graph, PaiNN(width), inputs, (graph.num_nodes, 16))
