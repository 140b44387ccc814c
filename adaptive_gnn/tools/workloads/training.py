"""Trains a model: step by step for a comparison, or from start to end for its accuracy."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.meters import MemoryMeter, time_once
from adaptive_gnn.tools.workloads.task import Task, node_task

_EPOCHS_BETWEEN_SCORES = 5


class Trainer:
    """Steps one model. The same arguments give the same initial weights and dropout masks."""

    def __init__(
        self,
        framework: Framework,
        model: str,
        width: int,
        task: Task,
        *,
        seed: int = 0,
        dropout: float = 0.0,
        **adam_options: Any,
    ) -> None:
        torch.manual_seed(seed)
        self.model = framework.model(model, task.x.size(1), width, task.num_classes, dropout)
        self.model.to(task.x.device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), **adam_options)

    def train(self, task: Task) -> Tensor:
        """Forward, backward and optimiser. Gives the logits."""
        if not self.model.training:
            self.model.train()
        self.optimizer.zero_grad()
        logits = self.model(*task.arguments)
        if len(logits) > len(task.y):
            logits = logits[: len(task.y)]
        _loss(logits, task.y).backward()
        self.optimizer.step()
        return logits.detach()

    @torch.no_grad()
    def infer(self, task: Task) -> Tensor:
        if self.model.training:
            self.model.eval()
        return self.model(*task.arguments)

    def gradient(self) -> Tensor:
        """The last training step's gradients, as one vector."""
        return torch.cat([p.grad.flatten() for p in self.model.parameters() if p.grad is not None])


def _loss(logits: Tensor, y: Tensor) -> Tensor:
    # On a GPU cross_entropy's own reduction runs in one thread block, which on millions of rows
    # would outweigh the layers being measured.
    return cross_entropy(logits, y, ignore_index=-1, reduction="none").sum() / (y >= 0).sum()


@dataclass(frozen=True)
class Fit:
    """`seconds` covers all training steps, the first included; `step_ms` is their median.

    `accuracy` is on the test nodes, at the best validation score (without validation nodes, at
    the end). It is None for a graph that has no labelled test nodes.
    """

    seconds: float
    step_ms: float
    accuracy: float | None
    peak_bytes: int | None


def fit(
    framework: Framework,
    model: str,
    graph: GraphData,
    *,
    epochs: int,
    width: int = 64,
    seed: int = 0,
    after_epoch: Callable[[], object] | None = None,
) -> Fit:
    """Full-batch training with the GCN paper's settings, in whichever state the patch is in."""
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, got {epochs}")
    task = framework.prepare(node_task(graph), model)
    memory = MemoryMeter(graph.device, inputs=task.nbytes)
    memory.reset_peak()
    trainer = Trainer(
        framework, model, width, task, seed=seed, dropout=0.5, lr=0.01, weight_decay=5e-4
    )
    steps, best, accuracy = [], 0.0, None
    for epochs_left in reversed(range(epochs)):
        steps.append(time_once(lambda: trainer.train(task), graph.device))
        if graph.y is not None and epochs_left % _EPOCHS_BETWEEN_SCORES == 0:
            predicted = trainer.infer(task).argmax(1)
            validation = _accuracy(predicted, graph.y, graph.val_mask) or 0.0
            if validation >= best:
                best, accuracy = validation, _accuracy(predicted, graph.y, graph.test_mask)
        if after_epoch:
            after_epoch()
    return Fit(sum(steps), statistics.median(steps) * 1e3, accuracy, memory.peak())


def _accuracy(predicted: Tensor, y: Tensor, mask: Tensor | None) -> float | None:
    if mask is None:
        return None
    labelled = int((mask & (y >= 0)).sum())
    return int((mask & (predicted == y)).sum()) / labelled if labelled else None
