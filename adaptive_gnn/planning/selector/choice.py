"""Answers from memory, else from disk, else from a model, else by the rule."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Hashable
from functools import cache, cached_property, reduce
from pathlib import Path

from adaptive_gnn.device import devices
from adaptive_gnn.planning.selector import locations, rule, shortlist
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.compile_budget import CompileBudget
from adaptive_gnn.planning.selector.decisions import Decisions
from adaptive_gnn.planning.selector.menu import menu_for
from adaptive_gnn.planning.selector.model import (
    VERSION,
    Header,
    Model,
    Stale,
    read_header,
    read_model,
)
from adaptive_gnn.planning.selector.problem import Problem, digest
from cupy_kernels.schedule import Schedule

_MAX_REMEMBERED = 2**14


class Selector:
    """For one kind of GPU. The trees are read only for a problem that has no stored decision."""

    holds_no_arrays = True
    """Which spares a capture the search through its trees."""

    def __init__(self, gpu: devices.Gpu) -> None:
        self.gpu = gpu
        self.ignored: dict[Path, str] = {}
        """Model files that could not be used, and why."""
        self._lock, self._compile_budget = threading.Lock(), CompileBudget()
        self._remembered: dict[Hashable, Schedule] = {}
        self._models: dict[Path, Model] | None = None
        self._model = Model({})
        self._has_warned = False
        self._tuned = locations.tuned_model(gpu)
        headers = {}
        for path in filter(None, (self._tuned, locations.shipped_model(gpu))):
            try:
                headers[path] = read_header(path)
            except (OSError, ValueError, Stale) as error:
                self._ignore(path, error)
        self._adopt(headers)

    def _adopt(self, headers: dict[Path, Header]) -> None:
        self.headers = headers
        """The tuned model goes first, and leaves to the shipped one what it does not answer."""
        self.kinds = {kind for header in headers.values() for kind in header.kinds}
        self.break_even = next((header.break_even for header in headers.values()), BreakEven())
        self._decisions: Decisions | None = None

    def choose(self, problem: Problem) -> Schedule:
        likeness = problem.likeness() if self.kinds else ()
        if schedule := self._remembered.get(likeness):
            return schedule
        if problem.kind not in self.kinds:
            return rule.choose(problem)
        with self._lock:
            schedule = self._decide(problem, digest(likeness))
            self._compile_budget.note(problem, schedule)
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[likeness] = schedule
        return schedule

    def _decide(self, problem: Problem, key: str) -> Schedule:
        if schedule := self._stored().get(key):
            return schedule
        self.models()
        schedule = self._model.measured.get(problem.kind, {}).get(key)
        schedule = schedule or self._compile_budget.choose(self._model, problem, self.gpu)
        if self.headers:
            self._stored().store(key, schedule)
        return schedule

    def proposals(self, problem: Problem) -> list[Schedule]:
        """To be timed against each other, from the choice and the rule's on."""
        given, key = [self.choose(problem), rule.choose(problem)], digest(problem.likeness())
        with self._lock:
            keys = [f"{key}/{place}" for place in range(shortlist.LENGTH)]
            if stored := [*filter(None, map(self._stored().get, keys))]:
                return stored
            self.models()
        if problem.kind not in self._model.trees:
            return given
        offered = [*menu_for(problem).cells]
        found = shortlist.shortlist(given, offered, self._model.scores(problem, self.gpu, offered))
        with self._lock:
            for name, schedule in zip(keys, found, strict=False):
                self._stored().store(name, schedule)
        return found

    @cached_property
    def winners(self) -> Decisions:
        """What contests have measured. It outlasts any model."""
        return Decisions(locations.winners(self.gpu, VERSION))

    def note_winner(self, key: str, schedule: Schedule) -> None:
        self.winners[key] = schedule
        self.winners.store(key, schedule)

    def _stored(self) -> Decisions:
        if self._decisions is None:
            name = "-".join(header.body for header in self.headers.values())
            self._decisions = Decisions(locations.decisions(self.gpu, VERSION, name))
        return self._decisions

    def models(self) -> dict[Path, Model]:
        """Those that are whole. Their headers are read again, as ``tune`` may have run since."""
        if self._models is None:
            headers, models = {}, {}
            for path in self.headers:
                try:
                    headers[path], models[path] = read_model(path)
                except (OSError, ValueError, Stale) as error:
                    self._ignore(path, error)
            if headers != self.headers:
                self._adopt(headers)
            self._models, self._model = models, reduce(Model.over, models.values(), Model({}))
        return self._models

    def _ignore(self, path: Path, error: Exception) -> None:
        """Most users never tune, and an upgrade may outdate the model of those who do."""
        is_tuned = path == self._tuned
        if is_tuned and not os.path.exists(path):
            return
        reason = self.ignored[path] = str(getattr(error, "strerror", error))
        if not self._has_warned and not (is_tuned and isinstance(error, Stale)):
            self._has_warned = True
            message = f"adaptive-gnn ignores the schedule model {path}: {reason}. "
            message += "Kernels may be slower; `adaptive-gnn doctor` says how to mend it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


for_gpu = cache(Selector)


@cache
def for_device(index: int) -> Selector:
    return for_gpu(devices.describe(index))
