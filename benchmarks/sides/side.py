"""What a side is, and what it hands over to be measured."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.tools.workloads.framework import MODELS, Framework
from adaptive_gnn.tools.workloads.task import Task
from benchmarks.case import Case, Workbench

Named = dict[str, Tensor]


@dataclass(frozen=True)
class Entry:
    """`translate` turns the PyG model's weights, or their gradients, into this model's."""

    framework: Framework
    task: Task
    translate: Callable[[Named], Named] = lambda named: named
    program: str = ""
    """Of a compiled side. A model's cases with the same one share their code."""


@dataclass(frozen=True)
class Side:
    """One of `ours` runs under the patch, and a peer does not."""

    set_up: Callable[[Case, Workbench], Entry]
    ours: bool = False
    compiled: bool = False
    replayed: bool = False
    steps: tuple[str, ...] = ("train", "infer")
    models: tuple[str, ...] = MODELS
    places: tuple[tuple[str, int], ...] | None = None
    """The graphs and widths, if it runs on only some."""

    def setting(self) -> AbstractContextManager:
        """Without `strict`, a small graph would be compiled once more, as stock code."""
        return ag.patch(strict=True) if self.ours and self.compiled else nullcontext()

    def covers(self, graph: str, model: str, width: int) -> bool:
        return model in self.models and (self.places is None or (graph, width) in self.places)
