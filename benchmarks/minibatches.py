"""Mini-batches like those of PyG's loaders, made in plain PyTorch ahead of any timing."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.datasets.batches import collate, sample
from adaptive_gnn.tools.workloads.task import Task, random_task

_BATCHES = 4
_GRAPHS_PER_BATCH = 128
_SEEDS = 1024
_FANOUTS = (10, 10, 10)


def minibatches(graph: GraphData) -> list[Task]:
    """Batches of whole graphs from a collection of small ones, else sampled neighbourhoods."""
    generator = torch.Generator(graph.device).manual_seed(0)
    indptr = graph.indptr()

    def choose(population: int, count: int) -> Tensor:
        return torch.randperm(population, generator=generator, device=graph.device)[:count]

    tasks = []
    for _ in range(_BATCHES):
        if graph.graph_ptr is not None:
            members = choose(len(graph.graph_ptr) - 1, _GRAPHS_PER_BATCH)
            edge_index, batch = collate(graph.edge_index, indptr, graph.graph_ptr, members)
            tasks.append(random_task(edge_index, len(batch), len(members), batch))
        else:
            seeds = choose(graph.num_nodes, _SEEDS)
            nodes, edge_index = sample(indptr, graph.edge_index[0], seeds, _FANOUTS, generator)
            tasks.append(random_task(edge_index, len(nodes), len(seeds)))
    return tasks
