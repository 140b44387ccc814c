"""The `models` suite's models under `torch.compile`: unmodified, with fixed shapes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import ClassVar

import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from benchmarks import models
from benchmarks.case import Case
from benchmarks.models.workload import Workload

from . import SIDES
from .compilation import Compiled, share_on_disk

_compiled: dict[tuple, Compiled] = {}


def setting(side: str) -> AbstractContextManager:
    return ag.patch() if SIDES[side].ours else nullcontext()


def compiled(side: str, case: Case, graph: GraphData, workload: Workload) -> Workload:
    """A case's model is kept with its code. It has the same weights however often it is built."""
    share_on_disk("models")
    key = side, case.subject, case.width, graph.num_nodes, graph.device
    if key not in _compiled:
        _compiled[key] = Compiled(workload.module, whole=False)
    return workload._replace(module=_compiled[key])


@dataclass(frozen=True)
class Job:
    """One model of one side. It runs on its real inputs, since it may have graph breaks."""

    side: str
    case: Case
    scale: float

    program: ClassVar[str] = ""
    process_bytes: ClassVar[int] = 4 << 30
    is_tuned: ClassVar[bool] = True

    def compile(self, on: torch.device) -> None:
        """Or load from Inductor's cache."""
        try:
            self._step(on, rehearsed=True)
        finally:
            torch.cuda.empty_cache()

    def tune(self, on: torch.device, scale: float) -> None:
        with suppress(RuntimeError):  # as for second derivatives; its case will record why
            self._step(on, rehearsed=False)

    def _step(self, on: torch.device, *, rehearsed: bool) -> None:
        model = models.MODELS[self.case.subject]
        graph = models.graphs.load(self.case.graph, self.scale).to(on)
        workload = compiled(self.side, self.case, graph, model.on(graph, self.case.width))
        module = workload.module
        assert isinstance(module, Compiled)
        with setting(self.side), module.rehearsing() if rehearsed else nullcontext():
            workload.step()
        module.zero_grad()


def plan(cases: Sequence[Case], scale: float) -> list[Job]:
    """The last models take longest, so they start first."""
    return [
        Job(side, Case(case.suite, case.graph, case.subject, case.width, (side,)), scale)
        for case in reversed(cases)
        for side in case.sides
        if SIDES[side].compiled
    ]
