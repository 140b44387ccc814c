"""Mini-batches like those of PyG's loaders, made ahead of any timing."""

from __future__ import annotations

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import NeighborSampler
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.task import Task, random_task

_BATCHES = 4
_GRAPHS_PER_BATCH = 128
_SEEDS = 1024
_FANOUTS = (10, 10, 10)


def minibatches(graph: GraphData) -> list[Task]:
    """Batches of whole graphs from a collection of small ones, else sampled neighbourhoods."""
    generator = torch.Generator(graph.device).manual_seed(0)

    def choose(population: int, count: int) -> list[Tensor]:
        return [
            torch.randperm(population, generator=generator, device=graph.device)[:count]
            for _ in range(_BATCHES)
        ]

    if (starts := graph.graph_ptr) is not None:
        choices = choose(len(starts) - 1, _GRAPHS_PER_BATCH)
        return [_side_by_side(graph, starts[chosen], starts[chosen + 1]) for chosen in choices]
    src, dst = graph.edge_index
    whole, tasks = Graph.from_edges(src, dst, graph.num_nodes), []
    for number, seeds in enumerate(choose(graph.num_nodes, _SEEDS)):
        (batch,) = NeighborSampler(whole, seeds, _FANOUTS, _SEEDS, seed=number)
        tasks.append(random_task(batch.edge_index.contiguous(), len(batch.node_ids), len(seeds)))
    return tasks


def _side_by_side(graph: GraphData, starts: Tensor, ends: Tensor) -> Task:
    """The small graphs that have the nodes from each start up to its end."""
    offsets = graph.indptr()
    members = [
        Data(edge_index=graph.edge_index[:, offsets[a] : offsets[b]] - a, num_nodes=b - a)
        for a, b in zip(starts.tolist(), ends.tolist(), strict=True)
    ]
    batch = Batch.from_data_list(members).to(graph.device)
    return random_task(batch.edge_index, batch.num_nodes, len(members), batch.batch)
