"""Collects the problems that a user's own program puts to the selector."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import torch

from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.planning import gpu
from adaptive_gnn.planning.selector.problem import Problem
from adaptive_gnn.tools.tuning.case import Case

OWN_FAMILY = "script"
_MOST_CASES = 256
_MOST_EDGES_HELD = 2**26
"""Further graphs are not kept alive beyond this, or the program might run out of memory."""


@contextmanager
def recording(device: torch.device) -> Iterator[list[Case]]:
    """Gives a list that is filled at the end of the block, with the costliest cases first."""
    cases: dict[Hashable, Case] = {}
    held: set[Graph] = set()
    ordered: list[Case] = []

    def observe(op: Operator, graph: Graph, problem: Problem) -> None:
        key = problem._replace(profile=None).likeness(), problem.kind == "reused" and id(graph)
        if key in cases or graph.device != device or len(cases) >= _MOST_CASES:
            return
        edges = [g.num_edges for g in {*held, graph}]
        if sum(edges) <= _MOST_EDGES_HELD + 3 * max(edges):
            held.add(graph)
            is_sorted = problem.is_sorted and not problem.in_order
            history = "reused" if problem.reused else "sorted" if is_sorted else "new"
            cases[key] = Case(op.name, op, OWN_FAMILY, OWN_FAMILY, graph, history)

    gpu.observers.append(observe)
    try:
        yield ordered
    finally:
        gpu.observers.remove(observe)
    ordered += sorted(cases.values(), key=lambda case: (case.history != "reused", -case.work))
