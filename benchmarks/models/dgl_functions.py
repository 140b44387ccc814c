"""Attention in DGL, whose scores come from a user's function on the edges."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import adaptive_gnn
from adaptive_gnn.tools.datasets import GraphData

from .workload import Workload, regression

with adaptive_gnn.patch():  # on a current PyTorch, DGL imports only under the patch
    import dgl
    import dgl.function as fn
    import dgl.nn.functional


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width)
        self.scorer = nn.Sequential(
            nn.Linear(2 * width, width), nn.LeakyReLU(0.2), nn.Linear(width, 1)
        )

    def score(self, edges: Any) -> dict[str, Tensor]:
        return {"score": self.scorer(torch.cat([edges.src["z"], edges.dst["z"]], dim=1))}

    def forward(self, g: Any, h: Tensor) -> Tensor:
        with g.local_scope():
            g.ndata["z"] = self.project(h)
            g.apply_edges(self.score)
            g.edata["a"] = dgl.nn.functional.edge_softmax(g, g.edata["score"])
            g.update_all(fn.u_mul_e("z", "a", "m"), fn.sum("m", "h"))
            return h + F.elu(g.ndata["h"])


class Network(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(width) for _ in range(2))
        self.head = nn.Linear(width, 16)

    def forward(self, g: Any, h: Tensor) -> Tensor:
        for layer in self.layers:
            h = layer(g, h)
        return self.head(h)


def build(graph: GraphData, width: int) -> Workload:
    g = dgl.graph(tuple(graph.edge_index.int()), num_nodes=graph.num_nodes)
    g.create_formats_()
    inputs = g, torch.randn(graph.num_nodes, width)
    return regression(graph, Network(width), inputs, (graph.num_nodes, 16))
