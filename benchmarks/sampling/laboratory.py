"""Times every valid method on a case: the building of its table, and apart from that its draws."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

import torch

from adaptive_gnn.device import devices
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.methods import Method, Problem, describe, valid_methods
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Hop, Leg, Spans
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from adaptive_gnn.tools.tuning.timings import versions
from benchmarks.sampling.cases import Case
from benchmarks.sampling.reference import WrongSample
from benchmarks.sampling.timings import Measurement

_TABLES = {"alias": "buckets", "inverse": "tickets"}
_REPEATS, _CALLS, _SLOW_SECONDS = 3, 3, 2e-3
_PARTS, _HOPELESS = (64, 16, 4), 8
"""A pass over a hub for every draw can take minutes. So methods without a table first run parts
of a case, and stop once one takes so many times the best method with its table."""
_UNWRITTEN = -2


class _Job(NamedTuple):
    """`run` only launches, and draws anew each time. `check` judges the last result."""

    run: Callable[[], None]
    check: Callable[[], None]


def _walk(case: Case, method: Method) -> _Job:
    starts, seeds = case.frontier, itertools.count()
    nodes, backend = (
        starts.new_full((len(starts), case.length + 1), _UNWRITTEN),
        backend_for(starts),
    )
    nodes[:, 0] = starts
    rules = (0, case.length), 0.0, 0.0, None, False, False
    leg = Leg(case.lists, case.weights, method, Key(0), *rules)
    return _Job(
        lambda: backend.walk(leg._replace(key=Key(next(seeds))), nodes, None),
        lambda: case.reference.check_walks(starts, nodes, case.length),
    )


def _hop(case: Case, method: Method) -> _Job:
    """Counting the picks is the same for all methods, and is left out."""
    frontier, seeds = case.frontier, itertools.count()
    spans, backend = Spans.whole(frontier), backend_for(frontier)
    hop = Hop(case.lists, case.weights, method, Key(0), spans, case.fanout, case.replace)
    starts = backend.count_picks(hop)
    total = int(starts[-1])
    picks = frontier.new_full((3, 1, max(total, 1)), _UNWRITTEN)
    out = Spans(picks[0], spans.begin, torch.empty_like(spans.end), max(total, 1)), *picks[1:]
    results = picks[:, 0, :total].unbind()
    return _Job(
        lambda: backend.pick_edges(hop._replace(key=Key(next(seeds))), starts, *out),
        lambda: case.reference.check_picks(frontier, results, case.fanout, case.replace),
    )


def _problem(case: Case) -> Problem:
    entries, walk = len(case.frontier) * max(case.length, 1), case.length > 0
    problem = describe(case.lists, case.weights, Key(0), entries, case.fanout, case.replace, walk)
    return problem._replace(has_buckets=False)


class Laboratory:
    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._compiled: set[tuple[Method, bool]] = set()
        self._built: tuple[Weights | None, dict[str, float]] = None, {}

    def _building(self, weights: Weights | None) -> dict[str, float]:
        """Wall times, as the host's launches outweigh a small table. What all algorithms need is
        left out. Afterwards every table is there."""

        def build(table: str) -> None:
            vars(weights).pop(table, None)
            getattr(weights, table)

        if weights is not self._built[0]:
            self._built = weights, {}
            for algorithm, table in _TABLES.items() if weights else ():
                run = partial(build, table)
                _, *times = (self._stopwatch.end_to_end(run) for _ in range(_REPEATS + 1))
                self._built[1][algorithm] = median(times)
        return self._built[1]

    def _first_run(self, case: Case, method: Method) -> tuple[_Job, float]:
        prepare, kernel = _walk if case.length else _hop, (method, case.length > 0)
        if kernel not in self._compiled:
            prepare(case.part(_PARTS[0] ** 2), method).run()
            self._compiled.add(kernel)
        job = prepare(case, method)
        return job, self._stopwatch.on_device(job.run, 1)

    def _drawing(self, case: Case, method: Method, limit: float | None) -> tuple[float, bool]:
        """The seconds, and whether they are those of the whole case."""
        for divisor in _PARTS if limit else ():
            job, seconds = self._first_run(case.part(divisor), method)
            if limit and seconds > limit:
                job.check()
                return seconds, False
        job, seconds = self._first_run(case, method)
        job.check()
        if seconds < _SLOW_SECONDS:
            seconds = median(self._stopwatch.on_device(job.run, _CALLS) for _ in range(_REPEATS))
        return seconds, True

    def measure(self, case: Case, name: str, family: str, weights: str) -> Measurement:
        problem, building = _problem(case), self._building(case.weights)
        gpu = devices.describe(self._stopwatch.device.index)
        result = Measurement(gpu, versions(), name, family, weights, problem, building, {}, [], [])
        for method in valid_methods(problem):
            limit = None
            if problem.weighted and method.algorithm not in _TABLES:
                totals = (t + building.get(m.algorithm, 0) for m, t in result.drawing.items())
                limit = max(_HOPELESS * min(totals, default=0), _SLOW_SECONDS)
            try:
                result.drawing[method], is_whole = self._drawing(case, method, limit)
            except WrongSample as fault:
                print(f"WRONG: {method} on {name}: {fault}", flush=True)
                result.wrong.append(method)
            else:
                result.cut_short.extend([] if is_whole else [method])
        return result
