"""The cases that a command line asks for."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from adaptive_gnn.tools.datasets import SYNTHETIC_GRAPHS, DatasetError, find_graph
from benchmarks.case import Case
from benchmarks.models.graphs import REAL
from benchmarks.sides import SIDES
from benchmarks.suites import SUITES


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    """Those on one graph come together, so that it is built once."""
    files = [graph for graph in options.graphs or () if graph.endswith(".npz")]
    cases = []
    for name in dict.fromkeys(options.suites):
        suite = SUITES[name]
        sides = options.sides if suite.takes_sides else ()
        cases += [
            Case(name, graph, subject, width, _sides(sides, graph, subject, width))
            for graph in [*_chosen(suite.graphs, options.graphs), *files]
            for subject in _chosen(suite.subjects, options.models)
            if suite.runs(subject, graph)
            for width in suite.widths_of(subject, options.widths)
        ]
    suites = [SUITES[name] for name in options.suites]
    _check_names("graph", options.graphs, [*files, *(g for s in suites for g in s.graphs)])
    _check_names("model or operator", options.models, [m for s in suites for m in s.subjects])
    if options.sides and not any(suite.takes_sides for suite in suites):
        raise ValueError("--with applies only to the suites large, small and models")
    if not cases:
        raise ValueError("no suite has a case with both these graphs and these models")
    graphs = list(dict.fromkeys(case.graph for case in cases))
    read = {case.graph for case in cases if _needs_file(case, options.scale)}
    for graph in graphs:
        if graph in files and not Path(graph).is_file():
            raise DatasetError(f"{graph} does not exist")
        if graph in read and graph not in files and not find_graph(graph):
            raise DatasetError(f"set ADAPTIVE_GNN_DATA to a folder that holds graphs/{graph}.npz")
    # The synthetic graphs take longest, so a budget that runs out costs the fewest cases there.
    graphs.sort(key=lambda graph: graph in SYNTHETIC_GRAPHS and 1 + SYNTHETIC_GRAPHS.index(graph))
    return sorted(cases, key=lambda case: graphs.index(case.graph))


def _needs_file(case: Case, scale: float) -> bool:
    if SUITES[case.suite].load:
        return case.graph in REAL and scale == 1
    return case.graph not in SYNTHETIC_GRAPHS


def _sides(wanted: Sequence[str], graph: str, model: str, width: int) -> tuple[str, ...]:
    chosen = _chosen(list(SIDES), wanted)
    return tuple(name for name in chosen if SIDES[name].covers(graph, model, width))


def _chosen(available: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    return [name for name in available if wanted is None or name in wanted]


def _check_names(kind: str, wanted: Sequence[str] | None, known: Sequence[str]) -> None:
    for name in wanted or ():
        if name not in known:
            raise ValueError(f"unknown {kind} {name!r}; expected {', '.join(dict.fromkeys(known))}")
