"""A relational database as a graph: `to_hetero` SAGE on temporal samples of 16 edge types."""

from __future__ import annotations

from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv, to_hetero

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from benchmarks.loops import Loop

TABLES, CLASSES, BATCH_SIZE, FANOUTS, BATCHES = 4, 8, 256, [4, 4], 12
_SEEDS = "table0"


def database(graph: GraphData, width: int) -> HeteroData:
    """A node's type is its id modulo four, and an edge's is the pair of its ends' types."""
    data, (src, dst), rows = HeteroData(), graph.edge_index, -(-graph.num_nodes // TABLES)
    for a in range(TABLES):
        data[f"table{a}"].x = torch.randn(rows, width)
        data[f"table{a}"].time = torch.randint(10**6, (rows,))
        for b in range(TABLES):
            edges = graph.edge_index[:, (src % TABLES == a) & (dst % TABLES == b)]
            data[f"table{a}", "to", f"table{b}"].edge_index = edges // TABLES
    data[_SEEDS].y = torch.randint(CLASSES, (rows,))
    return data.to(graph.device)


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = SAGEConv(width, width), SAGEConv(width, CLASSES)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.conv2(self.conv1(x, edge_index).relu(), edge_index)


def with_loader(graph: GraphData, width: int) -> Loop:
    data = database(graph, width)
    loader = NeighborLoader(
        data, FANOUTS, _SEEDS, time_attr="time", batch_size=BATCH_SIZE, shuffle=True
    )
    model = to_hetero(Net(width), data.metadata()).to(graph.device)
    optimizer = torch.optim.Adam(model.parameters())

    def train(batch: HeteroData) -> float:
        optimizer.zero_grad()
        size = batch[_SEEDS].batch_size
        out = model(batch.x_dict, batch.edge_index_dict)[_SEEDS]
        loss = F.cross_entropy(out[:size], batch[_SEEDS].y[:size])
        loss.backward()
        optimizer.step()
        return loss.item()

    return Loop(lambda: ((batch,) for batch in loader), train)


def beforehand(graph: GraphData, width: int) -> Loop:
    with ag.patch():  # stock PyG has no sampler
        epoch, train = with_loader(graph, width)
        batches = list(islice(epoch(), BATCHES))
    return Loop(lambda: batches, train)
