"""Compiles the models of the compiled sides on uninitialised tensors of each graph's shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch

from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.task import Task, node_task
from adaptive_gnn.tools.workloads.training import Trainer
from benchmarks.case import Case, Workbench

from . import SIDES
from .compilation import Compiled
from .pyg_models import normalised


@dataclass(frozen=True)
class Shapes:
    graph: str
    nodes: int
    edges: int
    edges_with_loops: int
    inputs: int
    classes: int

    @classmethod
    def of(cls, name: str, graph: GraphData) -> Shapes:
        task, (src, dst) = node_task(graph), graph.edge_index
        sizes = graph.num_nodes, graph.num_edges, int((src != dst).sum()) + graph.num_nodes
        return cls(name, *sizes, task.x.size(1), task.num_classes)

    def stand_in(self, on: torch.device) -> Workbench:
        """Its tensors must not be read."""
        edges, looped = (
            torch.empty(2, count, dtype=torch.int64, device=on)
            for count in (self.edges, self.edges_with_loops)
        )
        x = torch.empty(self.nodes, self.inputs, device=on)
        task = Task(x, edges, edges.new_empty(0), self.classes)
        derived = {node_task: task, normalised: (looped, x.new_empty(self.edges_with_loops))}
        return Workbench(GraphData(self.graph, self.nodes, edges), derived)


@dataclass(frozen=True)
class Job:
    """One program of one side. `case` and the first of the `shapes` are those of its typical graph,
    whose sizes guide the compiler.
    """

    side: str
    program: str
    case: Case
    shapes: tuple[Shapes, ...]

    process_bytes: ClassVar[int] = 8 << 30
    """The GPU memory to allow for each process that compiles."""

    @property
    def is_tuned(self) -> bool:
        """Ours has few of Inductor's kernels, and its first calls are to include compiling ours."""
        return not SIDES[self.side].ours

    def compile(self, on: torch.device) -> None:
        """Or load from Inductor's cache. Another graph takes time only if it fails a guard."""
        side, case = SIDES[self.side], self.case
        with side.setting():
            for shapes in self.shapes:
                entry = side.set_up(case, shapes.stand_in(on))
                sizes = shapes.inputs, case.width, shapes.classes
                model = entry.framework.model(case.subject, *sizes, 0.0).to(on)
                assert isinstance(model, Compiled)
                model.prepare(*entry.task.arguments)
                del entry
        torch.cuda.empty_cache()

    def tune(self, on: torch.device, scale: float) -> None:
        """In its first step Inductor times the launch settings, and writes the best to disk."""
        entry = SIDES[self.side].set_up(self.case, Workbench.open(self.case.graph, on, scale))
        Trainer(entry.framework, self.case.subject, self.case.width, entry.task).train(entry.task)


def plan(cases: Sequence[Case], shapes: dict[str, Shapes]) -> list[Job]:
    """Ours come first, since they compile fastest, and then the models that take longest."""
    programs: dict[tuple, list[Shapes]] = {}
    for case in cases:
        for name in (name for name in case.sides if SIDES[name].compiled):
            entry = SIDES[name].set_up(case, shapes[case.graph].stand_in(torch.device("meta")))
            key = name, case.suite, case.subject, case.width, entry.program
            programs.setdefault(key, []).append(shapes[case.graph])
    jobs = []
    for (name, suite, model, width, program), graphs in programs.items():
        typical = sorted(graphs, key=lambda graph: graph.nodes)[len(graphs) // 2]
        case = Case(suite, typical.graph, model, width, (name,))
        distinct = dict.fromkeys(replace(graph, graph="") for graph in (typical, *graphs))
        jobs.append(Job(name, program, case, tuple(distinct)))
    models = SIDES["compiled"].models
    return sorted(jobs, key=lambda j: (not SIDES[j.side].ours, -models.index(j.case.subject)))
