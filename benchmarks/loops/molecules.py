"""Graph classification: a `DataLoader` over small graphs, and five layers with batch norm."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, GINEConv, global_add_pool

from adaptive_gnn.tools.datasets import GraphData
from benchmarks.loops import Loop

LAYERS, BATCH_SIZE, ATOM_FEATURES, BOND_FEATURES = 5, 128, 37, 4


def dataset(graph: GraphData, has_bonds: bool) -> InMemoryDataset:
    """The features and labels are random."""
    graph, members = graph.to("cpu"), []
    assert graph.graph_ptr is not None
    offsets = graph.indptr().tolist()
    for start, end in pairwise(graph.graph_ptr.tolist()):
        edges = graph.edge_index[:, offsets[start] : offsets[end]] - start
        bonds = torch.randn(edges.size(1), BOND_FEATURES) if has_bonds else None
        x = torch.randn(end - start, ATOM_FEATURES)
        members.append(Data(x, edges, bonds, y=torch.randint(2, (1,))))
    whole = InMemoryDataset()
    whole._data, whole.slices = whole.collate(members)
    return whole


class Net(nn.Module):
    def __init__(self, width: int, has_bonds: bool) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Linear(ATOM_FEATURES, width), nn.Linear(BOND_FEATURES, width)
        self.convs = nn.ModuleList(
            (GINEConv if has_bonds else GINConv)(
                nn.Sequential(
                    nn.Linear(width, width),
                    nn.BatchNorm1d(width),
                    nn.ReLU(),
                    nn.Linear(width, width),
                )
            )
            for _ in range(LAYERS)
        )
        self.head = nn.Linear(width, 2)

    def forward(self, data: Data) -> Tensor:
        x = self.atoms(data.x)
        bonds = () if data.edge_attr is None else (self.bonds(data.edge_attr),)
        for conv in self.convs:
            x = conv(x, data.edge_index, *bonds).relu()
        return self.head(global_add_pool(x, data.batch))


def _loop(graph: GraphData, width: int, has_bonds: bool) -> Loop:
    loader = DataLoader(dataset(graph, has_bonds), BATCH_SIZE, shuffle=True)
    model = Net(width, has_bonds).to(graph.device)
    optimizer = torch.optim.Adam(model.parameters())

    def train(data: Data) -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(data), data.y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return Loop(lambda: ((data.to(graph.device),) for data in loader), train)


def gin(graph: GraphData, width: int) -> Loop:
    return _loop(graph, width, has_bonds=False)


def gine(graph: GraphData, width: int) -> Loop:
    return _loop(graph, width, has_bonds=True)
