"""The models that every framework offers, and what else a workload needs to know of one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adaptive_gnn.tools.workloads.task import Task

ATTENTION = ("gat", "gatv2", "transformer")
MODELS = ("gcn", "gin", "sage-sum", "sage-mean", "sage-max", *ATTENTION)
WITH_LOOPS = ("gcn", "gat", "gatv2")
"""The models in which every node is its own neighbour."""
HEADS = 8
"""Of the first layer, which share the hidden width. As in the GAT paper, the second has one."""


def check_model(name: str, width: int) -> None:
    """Raise ValueError unless this model can be built at this hidden width."""
    if name not in MODELS:
        raise ValueError(f"unknown model {name!r}; expected one of {', '.join(MODELS)}")
    if name in ATTENTION and width % HEADS:
        raise ValueError(f"{name} needs a width that its {HEADS} heads divide, got {width}")


def perceptron(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


@dataclass(frozen=True)
class Framework:
    """What an integration's `workloads.FRAMEWORK` supplies."""

    name: str
    model: Callable[[str, int, int, int, float], nn.Module]
    """From the name, inputs, width, outputs and dropout. It takes a task's `arguments`."""
    switch: Callable[[], Callable[[bool], None]]
    """Makes a function that turns the patch off and on quickly, and keeps the caches."""
    read_planetoid: Callable[[str, str], list[Tensor]]
    """From a dataset's name and a folder: its edges, features, labels and three masks."""
    prepare: Callable[[Task, str], Task] = lambda task, model: task
    """Puts a task in the form that a model takes."""
    stock_has_gpu: bool = True
    as_reference: Callable[[], AbstractContextManager] = nullcontext
    """Surrounds the stock calls that results are compared with, which are not the timed ones."""

    def stock_device(self, device: torch.device) -> torch.device:
        return device if self.stock_has_gpu else torch.device("cpu")
