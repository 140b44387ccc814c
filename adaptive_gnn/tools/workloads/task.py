"""The inputs and targets of one step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.tools.datasets import GraphData

RANDOM_INPUTS = 128
_RANDOM_CLASSES = 16


@dataclass(frozen=True, eq=False)
class Task:
    """`y` labels the first `len(y)` output rows; -1 leaves a row out of the loss.

    With `batch`, which gives each node's graph, the rows are graphs and not nodes.
    """

    x: Tensor
    edge_index: Tensor
    y: Tensor
    num_classes: int
    batch: Tensor | None = None

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, Tensor))

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What a model is called with."""
        return self.x, self.edge_index, self.batch

    def to(self, device: torch.device) -> Task:
        moved: dict = {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved)

    def unseen(self) -> Task:
        """The same task in new index tensors, as a loader would hand it over."""
        batch = None if self.batch is None else self.batch.clone()
        return replace(self, edge_index=self.edge_index.clone(), batch=batch)


def random_task(
    edge_index: Tensor, num_nodes: int, num_labels: int, batch: Tensor | None = None
) -> Task:
    """128 random features for each node, and `num_labels` labels out of 16 classes."""
    device = edge_index.device
    generator = torch.Generator(device).manual_seed(0)
    x = torch.randn(num_nodes, RANDOM_INPUTS, generator=generator, device=device)
    y = torch.randint(_RANDOM_CLASSES, (num_labels,), generator=generator, device=device)
    return Task(x, edge_index, y, _RANDOM_CLASSES, batch)


def node_task(graph: GraphData) -> Task:
    """Classify the graph's training nodes. Features or labels that it lacks are random."""
    if graph.num_nodes == 0:
        raise ValueError(f"{graph.name} has no nodes, so there is nothing to train on")
    task = random_task(graph.edge_index, graph.num_nodes, graph.num_nodes)
    if graph.x is not None and graph.x.size(1) > 0:
        task = replace(task, x=graph.x)
    if graph.y is not None:
        y = graph.y if graph.train_mask is None else graph.y.masked_fill(~graph.train_mask, -1)
        if not (y >= 0).any():
            raise ValueError(f"{graph.name} has no labelled training node")
        task = replace(task, y=y, num_classes=int(graph.y.max()) + 1)
    return task
