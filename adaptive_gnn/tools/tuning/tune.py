"""Measures, trains, checks the new trees on fresh cases, and stores what is better."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from adaptive_gnn.planning.selector import locations
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.planning.selector.model import Model, write_model
from adaptive_gnn.planning.selector.problem import Problem, digest
from adaptive_gnn.tools.tuning import corpus, timings
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.laboratory import COLLECTING, THOROUGH, Laboratory
from adaptive_gnn.tools.tuning.recording import OWN_FAMILY
from adaptive_gnn.tools.tuning.search import Effort
from adaptive_gnn.tools.tuning.timings import Measurement
from adaptive_gnn.tools.tuning.training import train
from cupy_kernels.schedule import Schedule

_OWN_SHARE, _COLLECTING_SHARE, _CHECKING_SHARE = 0.6, 0.8, 0.08
_EDGES_PER_SECOND = 500_000
"""A short budget is not spent on a few huge graphs."""
_FEWEST_CHECKS = 8


class Check(NamedTuple):
    cases: int
    ratio: float
    """The time of the new trees' choices over that of the present ones."""

    @property
    def passed(self) -> bool:
        return self.cases >= _FEWEST_CHECKS and self.ratio < 1


class Outcome(NamedTuple):
    measured: list[Measurement]
    """In this run."""
    total: int
    skipped_lines: int
    checks: dict[str, Check]


def _fixed_choices(measurements: Iterable[Measurement]) -> dict[str, dict[str, Schedule]]:
    fixed: dict[str, dict[str, Schedule]] = {}
    for measurement in measurements:
        problem, best = measurement.problem, measurement.roles.get("best")
        if measurement.family == OWN_FAMILY and best:
            fixed.setdefault(problem.kind, {})[digest(problem.likeness())] = best
    return fixed


class Tuner:
    def __init__(
        self, laboratory: Laboratory, seconds: float, progress: Callable[[str], object]
    ) -> None:
        self._laboratory, self._gpu, self._progress = laboratory, laboratory.gpu, progress
        self._began, self._seconds = time.monotonic(), seconds
        self._path = locations.tuned_timings(self._gpu)
        self._measured: list[Measurement] = []

    def run(
        self, own: Sequence[Case], real: Sequence[corpus.Recipe], break_even: BreakEven
    ) -> Outcome:
        earlier, skipped = timings.read(self._path) if self._path.exists() else ([], 0)
        self._collect("your operators", own, THOROUGH, _OWN_SHARE)
        recipes = self._affordable([*corpus.generated(), *real])
        cases = self._laboratory.cases(recipes, (measurement.graph for measurement in earlier))
        self._collect("timing schedules", cases, COLLECTING, _COLLECTING_SHARE)

        self._progress("training")
        everything, path = earlier + self._measured, locations.tuned_model(self._gpu)
        models = Selector(self._gpu).models()
        tuned = models.pop(path, Model({}))
        shipped = next(iter(models.values()), Model({}))
        trained = train(everything, shipped)
        learnt = [kind for kind, trees in trained.trees.items() if trees != shipped.trees.get(kind)]
        checks = self._check(tuned.over(shipped), trained, learnt)
        better = {kind: trained.trees[kind] for kind, check in checks.items() if check.passed}
        model = Model(tuned.trees | better, _fixed_choices(everything))
        write_model(
            path, model, [self._gpu.name] if model.trees or model.measured else [], break_even
        )
        return Outcome(self._measured, len(everything), skipped, checks)

    def _affordable(self, recipes: Iterable[corpus.Recipe]) -> list[corpus.Recipe]:
        return [r for r in recipes if r.num_edges <= _EDGES_PER_SECOND * self._seconds]

    def _until(self, deadline: float, stage: str, cases: Iterable[Case]) -> Iterator[Case]:
        for case in cases:
            if time.monotonic() > deadline:
                return
            self._progress(stage)
            yield case

    def _collect(self, stage: str, cases: Iterable[Case], effort: Effort, share: float) -> None:
        for case in self._until(self._began + share * self._seconds, stage, cases):
            if measurement := self._laboratory.measure(case, effort):
                timings.append(self._path, measurement)
                self._measured.append(measurement)

    def _check(self, present: Model, trained: Model, kinds: list[str]) -> dict[str, Check]:
        def choices(problem: Problem) -> dict[str, Schedule]:
            return {
                "old": present.best(problem, self._gpu),
                "new": trained.best(problem, self._gpu),
            }

        laboratory = self._laboratory
        ratios: dict[str, list[float]] = {kind: [] for kind in kinds}
        recipes = self._affordable(corpus.generated(laboratory.rng.randrange(1, 2**32)))
        deadline = max(
            self._began + self._seconds, time.monotonic() + _CHECKING_SHARE * self._seconds
        )
        cases = laboratory.cases(recipes if ratios else [], always_new=True)
        for case in self._until(deadline, "checking", cases):
            kind = case.problem(with_profile=False).kind
            measurement = laboratory.measure(case, None, choices) if kind in ratios else None
            if measurement and (ratio := measurement.ratio("new", "old")):
                ratios[kind].append(ratio)
        return {kind: Check(len(r), geometric_mean(r)) for kind, r in ratios.items() if r}
