"""SchNet (Schütt et al. 2017) in PyG, trained on forces, which takes second derivatives."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import (
    MessagePassing,
)
from torch_geometric.utils import scatter

from adaptive_gnn.tools.datasets import GraphData

from .graphs import members, positions
from .workload import Workload, regression

CUTOFF = 6.0
GAUSSIANS = 50


class ShiftedSoftplus(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x) - math.log(2)


class Interaction(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.filter = nn.Sequential(
            nn.Linear(GAUSSIANS, width), ShiftedSoftplus(), nn.Linear(width, width)
        )
        self.before = nn.Linear(width, width, bias=False)
        self.after = nn.Sequential(
            nn.Linear(width, width), ShiftedSoftplus(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor, edge_index: Tensor, distance: Tensor, basis: Tensor) -> Tensor:
        envelope = 0.5 * (torch.cos(distance * math.pi / CUTOFF) + 1)
        weight = self.filter(basis) * envelope.view(-1, 1)
        return self.after(self.propagate(edge_index, x=self.before(x), weight=weight))

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return x_j * weight


class SchNet(nn.Module):
    centres: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(100, width)
        self.register_buffer("centres", torch.linspace(0, CUTOFF, GAUSSIANS))
        self.gamma = 0.5 * ((GAUSSIANS - 1) / CUTOFF) ** 2
        self.interactions = nn.ModuleList(Interaction(width) for _ in range(3))
        self.head = nn.Sequential(
            nn.Linear(width, width // 2), ShiftedSoftplus(), nn.Linear(width // 2, 1)
        )

    def forward(
        self, z: Tensor, pos: Tensor, edge_index: Tensor, batch: Tensor, molecules: int
    ) -> tuple[Tensor, Tensor]:
        pos = pos.detach().requires_grad_()
        src, dst = edge_index
        distance = (pos[src] - pos[dst]).norm(dim=-1)
        basis = torch.exp(-self.gamma * (distance.view(-1, 1) - self.centres) ** 2)
        x = self.embedding(z)
        for interaction in self.interactions:
            x = x + interaction(x, edge_index, distance, basis)
        energy = scatter(self.head(x), batch, dim=0, dim_size=molecules)
        (slope,) = torch.autograd.grad(energy.sum(), pos, create_graph=True)
        return energy, -slope


def build(graph: GraphData, width: int) -> Workload:
    """Energies are fitted by the atom, so that the forces' share of the gradient can be checked."""
    (batch, molecules), nodes = members(graph), graph.num_nodes
    inputs = torch.randint(1, 10, (nodes,)), positions(graph), graph.edge_index, batch, molecules
    module, inputs, loss = regression(graph, SchNet(width), inputs, (molecules, 1), (nodes, 3))
    weight = 0.01 * molecules / nodes
    return Workload(module, inputs, lambda output: loss((weight * output[0], output[1])))
