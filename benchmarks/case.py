"""One measurement, and the graph that it runs on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from adaptive_gnn.tools.datasets import SYNTHETIC_GRAPHS, GraphData, load_graph, synthetic_graph

T = TypeVar("T")
Record = dict[str, Any]


class Workbench:
    """A graph on a device, and what its cases derive from it. Each is built once."""

    def __init__(self, graph: GraphData, derived: dict[Callable, Any] | None = None) -> None:
        self.graph = graph
        self._derived = derived or {}

    @classmethod
    def open(cls, name: str, device: torch.device, scale: float) -> Workbench:
        if name in SYNTHETIC_GRAPHS:
            return cls(synthetic_graph(name, device=device, scale=scale))
        return cls(load_graph(name).to(device))

    def derived(self, build: Callable[[GraphData], T]) -> T:
        if build not in self._derived:
            self._derived[build] = build(self.graph)
        return self._derived[build]

    def forget_derived(self, *kept: Callable) -> None:
        self._derived = {build: self._derived[build] for build in kept if build in self._derived}


def _ignore(record: Record) -> None:
    pass


@dataclass(frozen=True)
class Case:
    """`subject` is a model or an operator. The first four fields name the case.

    `sides` are measured beside stock and patched. `too_large` holds the pairs of a peer and a step
    that are known to run out of memory, and `fatal` the peers that are known to end the process.
    `announce` gets the record as it stands if the process ends in what comes next.
    """

    suite: str
    graph: str
    subject: str
    width: int
    sides: tuple[str, ...] = ()
    too_large: frozenset[tuple[str, str]] = frozenset()
    fatal: frozenset[str] = frozenset()
    announce: Callable[[Record], None] = _ignore


@dataclass(frozen=True)
class Suite:
    """`measure(case, workbench, effort)` gives the case's figures and its "status".

    `effort` multiplies the time spent on repeats. `seconds_per_case` is a rough allowance by
    which a budget is shared out. `fixed_widths` is for subjects that have only one width, and
    `fixed_graphs` likewise. `load(name, scale)` is for a suite that makes its own graphs.
    """

    graphs: tuple[str, ...]
    subjects: tuple[str, ...]
    widths: tuple[int, ...]
    measure: Callable[[Case, Workbench, float], Record]
    seconds_per_case: float
    cpu_only: bool = False
    takes_sides: bool = False
    fixed_widths: tuple[tuple[str, int], ...] = ()
    fixed_graphs: tuple[tuple[str, str], ...] = ()
    load: Callable[[str, float], GraphData] | None = None

    def runs(self, subject: str, graph: str) -> bool:
        return dict(self.fixed_graphs).get(subject, graph) == graph

    def open(self, graph: str, device: torch.device, scale: float) -> Workbench:
        if self.load:
            return Workbench(self.load(graph, scale).to(device))
        return Workbench.open(graph, device, scale)

    def is_scaled(self, graph: str) -> bool:
        return self.load is not None or graph in SYNTHETIC_GRAPHS

    def widths_of(self, subject: str, chosen: Sequence[int] | None = None) -> Sequence[int]:
        fixed = dict(self.fixed_widths)
        return [fixed[subject]] if subject in fixed else chosen or self.widths
