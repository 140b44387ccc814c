"""Link prediction: SAGE with a dot-product decoder, and LightGCN (He et al. 2020)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import (
    SAGEConv,
)
from torch_geometric.utils import degree

from adaptive_gnn.tools.datasets import GraphData

from .workload import Workload, placed

TRIPLES = 2048


class LinkPredictor(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = SAGEConv(width, width), SAGEConv(width, width)

    def forward(self, x: Tensor, edge_index: Tensor, pairs: Tensor) -> Tensor:
        z = self.conv2(self.conv1(x, edge_index).relu(), edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(dim=-1)


def link_decoder(graph: GraphData, width: int) -> Workload:
    """It scores every edge, and as many random pairs."""
    negatives = torch.randint(graph.num_nodes, (2, graph.num_edges)).to(graph.device)
    pairs = torch.cat([graph.edge_index, negatives], dim=1)
    labels = (torch.arange(pairs.size(1), device=graph.device) < graph.num_edges).float()
    return Workload(
        LinkPredictor(width).to(graph.device),
        placed(graph, (torch.randn(graph.num_nodes, width), graph.edge_index, pairs)),
        lambda scores: F.binary_cross_entropy_with_logits(scores, labels),
    )


class LightGCN(nn.Module):
    def __init__(self, nodes: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(nodes, width)
        nn.init.normal_(self.embedding.weight, std=0.1)

    def forward(self, adjacency: Tensor, users: Tensor, liked: Tensor, others: Tensor) -> Tensor:
        layers = [self.embedding.weight]
        for _ in range(3):
            layers.append(torch.sparse.mm(adjacency, layers[-1]))
        z = torch.stack(layers, dim=1).mean(dim=1)
        user = z[users]
        return (user * z[liked]).sum(dim=1) - (user * z[others]).sum(dim=1)


def lightgcn(graph: GraphData, width: int) -> Workload:
    """The matrix is normalised and coalesced COO, and the loss is BPR on a batch of triples."""
    nodes, (src, dst) = graph.num_nodes, graph.edge_index
    scale = degree(dst, nodes).clamp(min=1).rsqrt()
    adjacency = torch.sparse_coo_tensor(
        torch.stack([dst, src]), scale[dst] * scale[src], (nodes, nodes), check_invariants=True
    )
    users, liked = graph.edge_index.cpu()[:, torch.randint(graph.num_edges, (TRIPLES,))]
    return Workload(
        LightGCN(nodes, width).to(graph.device),
        placed(graph, (adjacency.coalesce(), users, liked, torch.randint(nodes, (TRIPLES,)))),
        lambda margins: F.softplus(-margins).mean(),
    )
