"""Cuts a running script into steps, and gives each to whatever is to watch it.

A step begins at the first call of a model after a backward pass, or when a model is called again.
The batches that were fetched just before belong to it.
"""

from __future__ import annotations

import gc
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn

import torch

import adaptive_gnn as ag
from adaptive_gnn.device import mode
from adaptive_gnn.tools.comparing import schedule
from adaptive_gnn.tools.comparing.records import Kind, Order, Run, Step, Watch
from adaptive_gnn.tools.comparing.watching.checking import Checker
from adaptive_gnn.tools.comparing.watching.gauges import Gauges, Mark
from adaptive_gnn.tools.comparing.watching.names import Names, Subject
from adaptive_gnn.tools.comparing.watching.profiling import Profiler
from adaptive_gnn.tools.comparing.watching.routes import Tally
from adaptive_gnn.tools.comparing.watching.taps import Work

_MOST_REPEATS = 64
"""Of one layer without a backward pass, before its calls count as steps of their own."""
_BACKWARD = "backward"
_RELAYS = ("torch.", str(__package__))
_Site = tuple[int, int]


@dataclass
class _Span:
    """A step's marks, which are read when the run is over."""

    step: Step
    start: Mark
    fetches: list[tuple[Mark, Mark]]
    end: Mark | None = None
    profiler: Profiler | None = None
    checking_seconds: float = 0.0
    sites: dict[str, list[_Site]] = field(default_factory=dict)


def _site() -> _Site:
    """The instruction outside PyTorch and this package that makes the present call."""
    frame: FrameType = sys._getframe(3)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_RELAYS):
        frame = frame.f_back
    return id(frame.f_code), frame.f_lasti


class Observer:
    """``stop`` is called when the script has done enough steps."""

    def __init__(self, order: Order, stop: Callable[[], NoReturn]) -> None:
        self.is_deaf = False
        self._order, self._stop, self._run = order, stop, Run()
        self._schedule, self._gauges = schedule.Schedule(order), Gauges()
        self._names, self._tally = Names(self._run.parts), Tally()
        self._spans: list[_Span] = []
        self._fetches: list[tuple[Mark, Mark]] = []
        """Those since the last call or backward pass."""
        self._counts = Counter[Kind]()
        self._watcher: Checker | Profiler | None = None
        self._stretch = "other"
        self._is_inside = self._has_met_weights = self._has_frozen = False

    def _is_recorded_elsewhere(self) -> bool:
        return torch._C._is_tracing() or mode.is_transformed() or self._gauges.is_capturing()

    def _deaf(self, work: Work, is_deaf: bool = True) -> Any:
        before = self.is_deaf, self._is_inside
        self.is_deaf, self._is_inside = is_deaf, True
        try:
            return work()
        finally:
            self.is_deaf, self._is_inside = before

    def call(self, work: Work, called: Any, arguments: Any, title: str = "") -> Any:
        if self._is_recorded_elsewhere():
            return self._deaf(work)
        if title and self._is_inside:
            if isinstance(self._watcher, Checker):
                self._watcher.note_sealed()
            return self._deaf(work)
        subject = self._names.of(called, title)
        if not self._is_inside:
            if subject.is_builtin and not subject.has_weights:  # a loss or an activation
                return self._deaf(work)
            self._place(subject, called)
        elif subject.part.name.endswith(".aggr_module"):
            return self._deaf(work)
        if self._watcher is None:
            return self._deaf(work)
        return self._watcher.call(lambda: self._deaf(work, not subject.is_open), subject, arguments)

    def _place(self, subject: Subject, called: Any) -> None:
        """Finds the step of an outermost call. Once weights are about, only they begin one."""
        name, site = subject.part.name, _site()
        self._has_met_weights |= subject.has_weights
        may_lead = subject.has_weights or not self._has_met_weights
        if not self._spans or (may_lead and self._is_done(self._spans[-1], subject, site)):
            keeps_graph = subject.model is not None and torch.is_grad_enabled()
            self._find_gpu(subject)
            self._begin(Kind(name, keeps_graph and called.training)).keeps_graph = keeps_graph
        self._note(name, site)

    @staticmethod
    def _is_done(span: _Span, subject: Subject, site: _Site) -> bool:
        """While a backward pass may follow, a model may see a second view, and a layer repeat."""
        earlier = span.sites.get(subject.part.name, [])
        if span.step.has_backward or not earlier:
            return span.step.has_backward
        if not span.step.kind.is_learning or len(earlier) >= _MOST_REPEATS:
            return True
        return subject.is_whole and site in earlier

    def _note(self, name: str, site: _Site) -> None:
        span = self._spans[-1]
        span.sites.setdefault(name, []).append(site)
        span.fetches += self._fetches
        self._fetches = []

    def backward(self, work: Work, losses: Any) -> Any:
        if self._is_inside or self._is_recorded_elsewhere():
            return self._deaf(work)
        site = _site()
        if not self._spans or site in self._spans[-1].sites.get(_BACKWARD, ()):
            self._find_gpu(None)
            self._begin(Kind(_BACKWARD, True))
        self._note(_BACKWARD, site)
        self._spans[-1].step.has_backward = True
        if self._watcher is None:
            return self._deaf(work)
        return self._watcher.backward(lambda: self._deaf(work), losses)

    def fetch(self, work: Work) -> Any:
        if self._is_inside or self._is_recorded_elsewhere():
            return self._deaf(work)
        self._run.loader_location = self._run.loader_location or self._names.line_of_user()
        stretch, start = self._stretch, self._gauges.mark()
        self._enter_stretch("loader" if stretch in ("checked", "other") else stretch)
        try:
            return self._deaf(work)
        finally:
            self._enter_stretch(stretch)
            self._fetches.append((start, self._gauges.mark()))

    def _find_gpu(self, subject: Subject | None) -> None:
        """That of the weights, or where there are none, the one in use."""
        if self._gauges.gpu is not None or not torch.cuda.is_initialized():
            return
        model = subject.model() if subject and subject.model and subject.has_weights else None
        places = [torch.device("cuda", torch.cuda.current_device())]
        if model is not None:
            places = [weight.device for weight in model.parameters() if weight.is_cuda]
        if places:
            self._gauges.use(places[0])
            self._run.device = torch.cuda.get_device_name(places[0])

    def _begin(self, kind: Kind) -> Step:
        number, index = len(self._spans), self._counts[kind]
        start, last = self._fetches[0][0] if self._fetches else self._gauges.mark(), None
        if self._spans:
            self._spans[-1].end, last = start, self._spans[-1].step.watch
        self._close()
        if self._schedule.is_over(number):
            self._run.was_stopped = True
            self._stop()
        watch = self._schedule.watch(number, index, self._gauges.gpu is not None)
        step = Step(kind, index, watch, last is Watch.CHECK or self._run.busy_seconds is not None)
        self._counts[kind] += 1
        self._spans.append(span := _Span(step, start, []))
        if watch is Watch.BUSY:
            self._gauges.begin_trace()
        elif last is Watch.BUSY:
            self._run.busy_seconds, step.is_disturbed = self._gauges.end_trace(), True
        if watch is Watch.CHECK:
            self._watcher = Checker(step, self._order, self._names, self._gauges)
        elif watch is Watch.PROFILE:
            self._watcher = span.profiler = Profiler(step, self._gauges)
        if index == schedule.FIRST_STEADY - 1 and not self._has_frozen:
            # One full collection of what the imports made could outweigh a hundred small steps.
            gc.freeze()
            self._has_frozen = True
        self._enter_stretch(_stretch_of(step))
        return step

    def _close(self) -> None:
        if isinstance(self._watcher, Checker):
            self._watcher.close()
            self._spans[-1].checking_seconds = self._watcher.own_seconds
        self._watcher = None

    def _enter_stretch(self, stretch: str) -> None:
        """Credits the report's news, and the peak of unwatched steps, to the stretch that ends."""
        ended, self._stretch = self._stretch, stretch
        if ended == stretch:
            return
        run, (operators, fallbacks) = self._run, self._tally.news()
        run.routes.setdefault(ended, set()).update(operators)
        run.fallbacks.setdefault(ended, set()).update(fallbacks)
        if ended in ("early", "steady") and (peak := self._gauges.peak()):
            run.peak_bytes = max(run.peak_bytes or 0, peak)
        if stretch in ("early", "steady"):
            self._gauges.reset_peak()

    def finish(self) -> Run:
        """After a fault of the GPU, its marks cannot be read and the steps have no times."""
        self.is_deaf, run = True, self._run
        run.steps, run.report = [span.step for span in self._spans], ag.report().to_dict()
        try:
            self._close()
            self._enter_stretch("over")
            self._gauges.end_trace()
            for span in self._spans:
                _read(span)
        except RuntimeError as error:
            run.failure = f"{type(error).__name__}: {error}"
        return run


def _stretch_of(step: Step) -> str:
    if schedule.is_timed(step):
        return "steady" if schedule.is_steady(step) else "early"
    return "checked" if step.watch is Watch.CHECK else "other"


def _read(span: _Span) -> None:
    if span.profiler is not None:
        span.profiler.read()
    if span.end is not None:
        span.step.seconds = max(span.start.until(span.end) - span.checking_seconds, 0.0)
        span.step.loader_seconds = sum(start.until(end) for start, end in span.fetches)
