"""What a side is, and what it hands over to be measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from adaptive_gnn.workloads.framework import MODELS, Framework
from adaptive_gnn.workloads.task import Task
from benchmarks.case import Case, Workbench

Named = dict[str, Tensor]


@dataclass(frozen=True)
class Entry:
    """`translate` turns the PyG model's weights, or their gradients, into this model's."""

    framework: Framework
    task: Task
    translate: Callable[[Named], Named] = lambda named: named


@dataclass(frozen=True)
class Side:
    """One of `ours` runs under the patch, and a peer does not."""

    set_up: Callable[[Case, Workbench], Entry]
    ours: bool = False
    replayed: bool = False
    steps: tuple[str, ...] = ("train", "infer")
    models: tuple[str, ...] = MODELS
