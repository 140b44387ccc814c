"""A task whose edges are a DGL graph, set up as an expert would: int32, with formats built."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import dgl
import torch

from adaptive_gnn.tools.workloads.framework import WITH_LOOPS
from adaptive_gnn.tools.workloads.task import Task
from adaptive_gnn_dgl.build import HAS_CUDA


@dataclass(frozen=True, eq=False)
class GraphTask(Task):
    graph: Any = None

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.graph, self.x, self.batch is not None

    def unseen(self) -> GraphTask:
        return replace(self, graph=_graph(self))


def _graph(task: Task) -> Any:
    graph = dgl.graph(tuple(task.edge_index.int()), num_nodes=len(task.x))
    if task.batch is not None:
        owners, count = task.batch[task.edge_index[1]], len(task.y)
        graph.set_batch_num_nodes(task.batch.bincount(minlength=count).int())
        graph.set_batch_num_edges(owners.bincount(minlength=count).int())
    return graph


def graph_task(task: Task, model: str) -> GraphTask:
    if model in WITH_LOOPS:  # DGL's layers add none, and refuse nodes without in-edges
        edges, nodes = task.edge_index, torch.arange(len(task.x), device=task.x.device)
        edges = torch.cat([edges[:, edges[0] != edges[1]], nodes.expand(2, -1)], 1)
        task = replace(task, edge_index=edges)
    graph = _graph(task)
    if HAS_CUDA or task.x.is_cpu:
        graph.create_formats_()
    return GraphTask(**vars(task), graph=graph)
