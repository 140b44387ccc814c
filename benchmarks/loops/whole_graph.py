"""The first tutorial: one small graph, a mask, a default Adam, and the loss as a number."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv

from adaptive_gnn.tools.datasets import GraphData
from benchmarks.loops import Loop, Task


class Net(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.conv1, self.conv2 = first, second

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.conv1(F.dropout(x, 0.5, self.training), edge_index).relu()
        return self.conv2(F.dropout(x, 0.5, self.training), edge_index)


def _task(graph: GraphData, model: nn.Module) -> Task:
    data = Data(graph.x, graph.edge_index, y=graph.y, train_mask=graph.train_mask)
    optimizer = torch.optim.Adam(model.to(graph.device).parameters(), lr=0.01, weight_decay=5e-4)

    def train() -> float:
        model.train()
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        loss = F.cross_entropy(out[data.train_mask], data.y[data.train_mask])
        loss.backward()
        optimizer.step()
        return loss.item()

    @torch.no_grad()
    def accuracy() -> float:
        assert graph.test_mask is not None
        is_right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
        return float(is_right[graph.test_mask].float().mean())

    return Task(Loop(lambda: [()], train), optimizer, accuracy)


def _sizes(graph: GraphData) -> tuple[int, int]:
    assert graph.x is not None and graph.y is not None
    return graph.x.size(1), int(graph.y.max()) + 1


def _gcn(graph: GraphData, width: int) -> Task:
    inputs, classes = _sizes(graph)
    return _task(graph, Net(GCNConv(inputs, width), GCNConv(width, classes)))


def gcn(graph: GraphData, width: int) -> Loop:
    return _gcn(graph, width).loop


def gcn_tasks(graph: GraphData, width: int) -> Callable[[], Task]:
    return partial(_gcn, graph, width)


def gat(graph: GraphData, width: int) -> Loop:
    inputs, classes = _sizes(graph)
    return _task(graph, Net(GATConv(inputs, width // 8, heads=8), GATConv(width, classes))).loop
