"""Graph classification: a `DataLoader` over small graphs, and five layers with batch norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, GINEConv, global_add_pool

from adaptive_gnn.tools.datasets import GraphData
from benchmarks.loops import Loop, Task

LAYERS, BATCH_SIZE, ATOM_FEATURES, BOND_FEATURES = 5, 128, 37, 4


def _molecules(graph: GraphData) -> Iterator[tuple[slice, Tensor]]:
    """The nodes and the edges of each."""
    assert graph.graph_ptr is not None
    offsets = graph.indptr().tolist()
    for start, end in pairwise(graph.graph_ptr.tolist()):
        yield slice(start, end), graph.edge_index[:, offsets[start] : offsets[end]] - start


def _collated(members: list[Data]) -> InMemoryDataset:
    whole = InMemoryDataset()
    whole._data, whole.slices = whole.collate(members)
    return whole


def dataset(graph: GraphData, has_bonds: bool) -> InMemoryDataset:
    """The features and labels are random."""
    members = []
    for nodes, edges in _molecules(graph.to("cpu")):
        bonds = torch.randn(edges.size(1), BOND_FEATURES) if has_bonds else None
        x = torch.randn(nodes.stop - nodes.start, ATOM_FEATURES)
        members.append(Data(x, edges, bonds, y=torch.randint(2, (1,))))
    return _collated(members)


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


def _training(
    members: InMemoryDataset, model: Net, device: torch.device
) -> tuple[Loop, torch.optim.Optimizer]:
    loader = DataLoader(members, BATCH_SIZE, shuffle=True)
    optimizer = torch.optim.Adam(model.to(device).parameters())

    def train(data: Data) -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(data), data.y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return Loop(lambda: ((data.to(device),) for data in loader), train), optimizer


def _loop(graph: GraphData, width: int, has_bonds: bool) -> Loop:
    return _training(dataset(graph, has_bonds), Net(width, has_bonds), graph.device)[0]


def gin(graph: GraphData, width: int) -> Loop:
    return _loop(graph, width, has_bonds=False)


def gine(graph: GraphData, width: int) -> Loop:
    return _loop(graph, width, has_bonds=True)


def gin_tasks(graph: GraphData, width: int) -> Callable[[], Task]:
    """A molecule has the label of its first atom. Every third is kept for the test."""
    host = graph.to("cpu")
    assert host.x is not None and host.y is not None
    members = [Data(host.x[own], edges, y=host.y[own][:1]) for own, edges in _molecules(host)]
    test = Batch.from_data_list(members[::3]).to(graph.device)
    del members[::3]
    training = _collated(members)

    def start() -> Task:
        model = Net(width, has_bonds=False)

        @torch.no_grad()
        def accuracy() -> float:
            return float((model.eval()(test).argmax(1) == test.y).float().mean())

        return Task(*_training(training, model, graph.device), accuracy)

    return start
