"""NBFNet (Zhu et al. 2021) in PyG: one state a query and a node, with DistMult messages."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import (
    MessagePassing,
)

from adaptive_gnn.tools.datasets import GraphData

from .graphs import RELATIONS, edge_types
from .workload import Workload, placed

QUERIES, CANDIDATES = 16, 33


class BellmanFord(MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__(aggr="add")
        self.relations = nn.Embedding(RELATIONS, width)
        self.linear = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, boundary: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        paths = self.propagate(edge_index, x=x, edge_type=edge_type) + boundary
        return F.relu(self.norm(self.linear(torch.cat([x, paths], dim=-1))))

    def message(self, x_j: Tensor, edge_type: Tensor) -> Tensor:
        return x_j * self.relations.weight[edge_type]


class NBFNet(nn.Module):
    def __init__(self, nodes: int, width: int) -> None:
        super().__init__()
        self.nodes = nodes
        self.queries = nn.Embedding(RELATIONS, width)
        self.layers = nn.ModuleList(BellmanFord(width) for _ in range(2))
        self.score = nn.Sequential(
            nn.Linear(2 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1)
        )

    def forward(
        self, heads: Tensor, relations: Tensor, tails: Tensor, edge_index: Tensor, edge_type: Tensor
    ) -> Tensor:
        query = self.queries(relations).unsqueeze(1)
        boundary = query.new_zeros(len(heads), self.nodes, query.size(-1))
        boundary.scatter_add_(1, heads.view(-1, 1, 1).expand_as(query), query)
        x = boundary
        for layer in self.layers:
            x = x + layer(x, boundary, edge_index, edge_type)
        found = x.gather(1, tails.unsqueeze(-1).expand(-1, -1, x.size(-1)))
        return self.score(torch.cat([found, query.expand_as(found)], dim=-1)).squeeze(-1)


def build(graph: GraphData, width: int) -> Workload:
    """Each query is a fact of the graph, whose tail comes first among its candidates."""
    edge_type, facts = edge_types(graph), torch.randint(graph.num_edges, (QUERIES,))
    heads, answers = graph.edge_index.cpu()[:, facts]
    tails = torch.randint(graph.num_nodes, (QUERIES, CANDIDATES))
    labels = torch.zeros(QUERIES, CANDIDATES, device=graph.device)
    tails[:, 0], labels[:, 0] = answers, 1
    return Workload(
        NBFNet(graph.num_nodes, width).to(graph.device),
        placed(graph, (heads, edge_type[facts], tails, graph.edge_index, edge_type)),
        lambda scores: F.binary_cross_entropy_with_logits(scores, labels),
    )
