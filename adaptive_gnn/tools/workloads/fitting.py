"""Train a model on a graph from start to end, and score it."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.memory import MemoryMeter
from adaptive_gnn.tools.workloads.task import node_task
from adaptive_gnn.tools.workloads.timing import time_once
from adaptive_gnn.tools.workloads.trainer import Trainer

_EPOCHS_BETWEEN_SCORES = 5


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
