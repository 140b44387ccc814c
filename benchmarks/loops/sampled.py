"""Three SAGE layers on neighbourhoods from PyG's `NeighborLoader`."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from benchmarks.loops import Loop

FEATURES, CLASSES, BATCH_SIZE, FANOUTS = 100, 47, 1024, [15, 10, 5]


def task(graph: GraphData) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Every other edge, random features and labels, and a twelfth of the nodes as seeds."""
    x = torch.randn(graph.num_nodes, FEATURES, device=graph.device)
    y = torch.randint(CLASSES, (graph.num_nodes,), device=graph.device)
    seeds = torch.arange(0, graph.num_nodes, 12, device=graph.device)
    return graph.edge_index[:, ::2].contiguous(), x, y, seeds


def _loop(graph: GraphData, width: int, place: torch.device | str, trims: bool) -> Loop:
    edge_index, x, y, seeds = (tensor.to(place) for tensor in task(graph))
    data = Data(x, edge_index, y=y)
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "is_sorted": True}
    loader = NeighborLoader(data, FANOUTS, seeds, **options)
    model = GraphSAGE(FEATURES, width, len(FANOUTS), CLASSES).to(graph.device)
    optimizer = torch.optim.Adam(model.parameters())

    def train(batch: Data) -> float:
        optimizer.zero_grad()
        out = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes if trims else None,
            num_sampled_edges_per_hop=batch.num_sampled_edges if trims else None,
        )
        loss = F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
        return loss.item()

    return Loop(lambda: ((batch.to(graph.device),) for batch in loader), train)


def trimmed(graph: GraphData, width: int) -> Loop:
    return _loop(graph, width, graph.device, trims=True)


def host_data(graph: GraphData, width: int) -> Loop:
    return _loop(graph, width, "cpu", trims=False)


def host_data_on_gpu(graph: GraphData, width: int) -> Loop:
    if graph.device.type == "cuda":
        ag.patch(sample_on=str(graph.device))  # until the caller's own patch ends
    return host_data(graph, width)
