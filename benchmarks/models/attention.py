"""Dot-product attention as a user writes it, and the same function as PyG's TransformerConv."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch_geometric.nn import (
    MessagePassing,
    TransformerConv,
)
from torch_geometric.utils import softmax

from adaptive_gnn.tools.datasets import GraphData

from .stock_layers import Stack, stacked
from .workload import Workload

HEADS = 8


class Attention(MessagePassing):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(aggr="add", node_dim=0)
        self.heads, self.channels = heads, width // heads
        self.lin_key = nn.Linear(width, width)
        self.lin_query = nn.Linear(width, width)
        self.lin_value = nn.Linear(width, width)
        self.lin_skip = nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        q = self.lin_query(x).view(-1, self.heads, self.channels)
        k = self.lin_key(x).view(-1, self.heads, self.channels)
        v = self.lin_value(x).view(-1, self.heads, self.channels)
        return self.propagate(edge_index, q=q, k=k, v=v).flatten(1) + self.lin_skip(x)

    def message(self, q_i: Tensor, k_j: Tensor, v_j: Tensor, index: Tensor, size_i: int) -> Tensor:
        score = torch.einsum("ehd,ehd->eh", q_i, k_j) / math.sqrt(self.channels)
        alpha = softmax(score, index, num_nodes=size_i)
        return torch.einsum("eh,ehd->ehd", alpha, v_j)


def own(graph: GraphData, width: int) -> Workload:
    convs: list[nn.Module] = [Attention(width, HEADS) for _ in range(2)]
    return stacked(graph, width, convs, torch.randn(graph.num_nodes, width))


def stock(graph: GraphData, width: int) -> Workload:
    """With the weights, inputs and loss of `own`."""
    original, inputs, loss = own(graph, width)
    convs = [TransformerConv(width, width // HEADS, heads=HEADS) for _ in range(2)]
    module = Stack(width, width, convs).to(graph.device)
    module.load_state_dict(original.state_dict())
    return Workload(module, inputs, loss)
