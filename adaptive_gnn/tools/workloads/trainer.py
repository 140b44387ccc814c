"""A model with its optimiser: the training step and the inference step."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.task import Task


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
        **adam_options: float,
    ) -> None:
        torch.manual_seed(seed)
        self.model = framework.model(model, task.x.size(1), width, task.num_classes, dropout)
        self.model.to(task.x.device)
        options: dict = adam_options
        self.optimizer = torch.optim.Adam(self.model.parameters(), **options)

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
