"""Draws cases from the product of graphs and operators, and measures them."""

from __future__ import annotations

import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

import torch

from adaptive_gnn.device import devices
from adaptive_gnn.graph import Graph
from adaptive_gnn.planning.policy import PREPARED_AT_ONCE
from adaptive_gnn.planning.selector import rule
from adaptive_gnn.planning.selector.menu import menu_for
from adaptive_gnn.planning.selector.problem import Problem
from adaptive_gnn.tools.tuning import timings
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.corpus import ORDERS, Recipe
from adaptive_gnn.tools.tuning.kernels import Kernels, searched_schedules
from adaptive_gnn.tools.tuning.search import Effort, nearest, search
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from adaptive_gnn.tools.tuning.subjects import Subject, draw_subject
from adaptive_gnn.tools.tuning.timings import Measurement
from adaptive_gnn.tools.tuning.trial import Trial
from cupy_kernels.schedule import Schedule

Choices = Callable[[Problem], dict[str, Schedule]]
"""The schedule that each contender picks."""

COLLECTING = Effort(probes=14, schedules=56, seconds=0.6, fewest=24)
THOROUGH = Effort(probes=40, schedules=240, seconds=2.5, fewest=64)

_COMPILING_SHARE = 0.35
_CASES_PER_VISIT = ((2**19, 8), (2**15, 3), (1, 1), (0, 0))
"""From so many edges on. On a small graph every schedule takes about as long as a launch."""
_SECONDS_PER_VISIT = 1.5
_BYTES_WORTH_RETURNING = 2**31
_DRAWS = 24
_BYTES_TO_BUILD_AN_EDGE = 160
_MOST_WORK = 2**35
HISTORIES = {"reused": 7, "new": 2, "sorted": 1, "grouped": 2}
"""With how often each is drawn."""
_FINALISTS, _ROUNDS = 3, 7
_SECONDS_OF_NOISY_FINALISTS = 6e-3


def _finalists(case: Case, seconds: dict[Schedule, float]) -> list[Schedule]:
    """The leaders to race again. The host's speed drifts, so on a new graph all quick ones run."""
    ranking, count = sorted(seconds, key=seconds.__getitem__), _FINALISTS
    if not case.is_prepared:
        totals = accumulate(map(seconds.__getitem__, ranking))
        count = max(count, sum(total <= _SECONDS_OF_NOISY_FINALISTS for total in totals))
    return ranking[:count]


class Laboratory:
    def __init__(
        self,
        stopwatch: Stopwatch,
        seed: int | None = None,
        subjects: Callable[[random.Random], Subject] = draw_subject,
        histories: Sequence[str] = tuple(HISTORIES),
    ) -> None:
        self._draw_subject, self._histories = subjects, histories
        self.stopwatch, self.rng = stopwatch, random.Random(seed)
        self.gpu = devices.describe(stopwatch.device.index)
        self.kernels = Kernels(self.gpu.capability)
        self._recent: deque[Subject] = deque(maxlen=32)
        self._began = time.monotonic()

    def cases(
        self, recipes: Sequence[Recipe], done: Iterable[str] = (), always_new: bool = False
    ) -> Iterator[Case]:
        """Goes round the graphs for as long as any gives a case. Those not named in
        ``done`` come first, so a collection can stop at any time and resume."""
        measured, found = set(done), True
        while found:
            found = False
            shuffled = self.rng.sample(recipes, len(recipes))
            for recipe in sorted(shuffled, key=lambda recipe: recipe.name in measured):
                for case in self._visit(recipe, always_new):
                    measured.add(recipe.name)
                    found = True
                    yield case

    def _visit(self, recipe: Recipe, always_new: bool) -> Iterator[Case]:
        if recipe.num_edges * _BYTES_TO_BUILD_AN_EDGE > self.stopwatch.free_bytes():
            return
        with suppress(torch.cuda.OutOfMemoryError):
            graph = recipe.build(self.stopwatch.device, self.rng.choice(ORDERS))
            began = time.monotonic() - self.kernels.seconds
            for _ in range(next(n for edges, n in _CASES_PER_VISIT if graph.num_edges >= edges)):
                if case := self._draw(recipe, graph, always_new):
                    yield case
                if time.monotonic() - self.kernels.seconds - began > _SECONDS_PER_VISIT:
                    return

    def _draw(self, recipe: Recipe, graph: Graph, always_new: bool) -> Case | None:
        """A new operator while compiling is within its share of the time, else a recent one."""
        has_room = self.kernels.seconds <= _COMPILING_SHARE * (time.monotonic() - self._began)
        is_new, case = always_new or has_room or not self._recent, None
        memory = self.stopwatch.free_bytes() // 2
        (history,) = self.rng.choices(self._histories, [HISTORIES[h] for h in self._histories])
        for _ in range(_DRAWS):
            name, op = self._draw_subject(self.rng) if is_new else self.rng.choice(self._recent)
            drawn = Case(name, op, recipe.name, recipe.family, graph, history)
            if op.target == "e" or graph.num_edges >= PREPARED_AT_ONCE:
                drawn = drawn._replace(history="reused")
            elif history == "sorted" and graph.ids(op.target).ascending:
                drawn = drawn._replace(history="new")  # no feature would tell the two apart
            if drawn.memory() > memory or drawn.work > _MOST_WORK:
                continue
            case = drawn
            if is_new:
                self._recent.append(Subject(name, op))
            # The first is the rule's, which may be a kernel of its own on any graph.
            if is_new or not self.kernels.missing(case, searched_schedules(case)[1:]):
                break
        return case

    def measure(
        self, case: Case, effort: Effort | None, choices: Choices | None = None
    ) -> Measurement | None:
        """With an ``effort``, searches the menu for the ``best``. With ``choices``, times them
        and the best afresh, and keeps those times alone. None if memory runs out."""
        measurement = None
        with suppress(torch.cuda.OutOfMemoryError):
            measurement = self._measure(case, effort, choices)
        if measurement is None or case.memory() > _BYTES_WORTH_RETURNING:
            torch.cuda.empty_cache()  # kernels are loaded outside PyTorch's pool
        return measurement

    def _measure(self, case: Case, effort: Effort | None, choices: Choices | None) -> Measurement:
        trial = Trial(case, self.stopwatch)
        problem = trial.problem
        roles = choices(problem) if choices else {}
        wanted = [*roles.values(), *(searched_schedules(case) if effort else ())]
        self.kernels.compile(self.kernels.missing(case, wanted))
        seconds: dict[Schedule, float] = {}
        if effort:
            menu, ruled = menu_for(problem), rule.choose(problem)
            starts = [ruled, *(s for s in roles.values() if s in menu.cells)]
            if problem.kind == "once":  # no step leads from one form to the other
                starts += [nearest(menu, ruled._replace(form=form)) for form in ("row", "edge")]
            seconds = search(menu, trial.time, starts, effort, self.rng)
            # The fastest of many noisy times is too low, so the leaders run again.
            finals = trial.race(_finalists(case, seconds), _ROUNDS)
            seconds |= finals
            if finals:
                roles["best"] = min(finals, key=finals.__getitem__)
        searched = len(seconds)
        if choices:
            seconds = trial.race(roles.values(), _ROUNDS)
        names = (case.graph_name, case.family, case.subject)
        wrong = list(dict.fromkeys(trial.wrong))
        return Measurement(
            self.gpu, timings.versions(), *names, problem, seconds, wrong, roles, searched
        )
