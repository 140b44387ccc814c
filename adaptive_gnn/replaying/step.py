"""Decides for each call of a step whether to replay, capture, rehearse or just run it."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import mode, scope
from adaptive_gnn.graph import records
from adaptive_gnn.replaying import cuda_graphs, modes, reasons, results, tail, trees
from adaptive_gnn.replaying.call import Call, warming_up
from adaptive_gnn.replaying.capture import Capture
from adaptive_gnn.replaying.graphs import Graphs
from adaptive_gnn.replaying.ledger import Ledger
from adaptive_gnn.replaying.padding.patterns import History, Pattern
from adaptive_gnn.replaying.pins import Refills
from adaptive_gnn.replaying.race import Race
from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.trial import Trial

_P = ParamSpec("_P")
_R = TypeVar("_R")

MAX_CAPTURES, _MAX_SMALL_CAPTURES, _SMALL_BYTES = 8, 64, 2**28
"""More than the first figure are kept while they hold few bytes of gradients and arguments."""
_MAX_TRIALS, _MAX_UNREPEATED = 64, 4
"""The second is for calls that were seen once, and whose trials hold objects."""
_REPLAYS_THAT_PAY, _LASTING_CHANGE = 32, 8
_QUIET_MISSES, _FREE_MISSES, _MAX_PAUSE = 2, 8, 32
"""Of calls unlike any before, so many are expected to differ in their state, and so many in their
arguments. After those, ever fewer have their state recorded: one in the last figure at least."""

_NOT_RUN = object()
_lock = threading.RLock()
"""Makes steps take turns: graphs share their memory, and rehearsals the process's switches."""
_is_capturing = threading.Event()
_LONGEST_WAIT = 1.0
"""Seconds to wait for a warm-up call, which may itself wait for this thread. A capture does not."""


def _wait_for_turn() -> bool:
    while not _lock.acquire(timeout=_LONGEST_WAIT):
        if not _is_capturing.is_set():
            return False
    return True


class Replayer:
    """The captures of one step, and the trials that may become captures."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self._name = f"replay({getattr(step, '__name__', type(step).__name__)})"
        self._captures: list[Capture] = []
        self._trials: list[Trial] = []
        """Both with the most recently used first."""
        self._familiar: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._graphs = Graphs()
        self._reach, self._refills = Reach(), Refills()
        self._ledger, self._history = Ledger(), History()
        self._races: weakref.WeakKeyDictionary[Capture, tuple[Race, Trial]] = (
            weakref.WeakKeyDictionary()
        )
        self._calls = self._misses = self._pause = 0
        self._churn: str | None = None
        records.dependants.add(self)

    def forget(self) -> None:
        self._captures, self._trials = [], []
        self._misses = self._pause = 0
        self._ledger = Ledger()

    def __call__(self, args: Any, kwargs: dict[str, Any]) -> Any:
        if scope.current():  # it is part of a step that is being captured
            return self._step(*args, **kwargs)
        backend = cuda_graphs.backend
        if not backend.is_available():
            self._count(reasons.NO_GPU)
            return self._step(*args, **kwargs)
        if modes.is_enclosed() or backend.is_capturing():
            self._count(reasons.ENCLOSED)
            return self._step(*args, **kwargs)
        self._graphs.begin_call()
        try:
            call = Call(self._step, args, kwargs, self._graphs.open)
        except trees.Circular:
            self._count(reasons.CIRCULAR)
            return self._step(*args, **kwargs)
        if not (_lock.acquire(blocking=False) or _wait_for_turn()):
            return self._run_eagerly(call, reasons.BUSY)
        try:
            self._calls += 1
            result, reason = self._take_turn(call)
            if result is not _NOT_RUN:
                return result
            if reason is None:
                return self._run_eagerly(call, None)
        finally:
            _lock.release()
        return self._run_eagerly(call, reason)

    def _take_turn(self, call: Call) -> tuple[Any, str | None]:
        """The result, or why the call is still to run eagerly. No reason means a warm-up."""
        if (capture := self._find_capture(call)) is not None:
            if capture in self._races:
                return self._race(capture, call)
            return self._load_and_replay(capture, call)
        return self._advance(call)

    def _load_and_replay(self, capture: Capture, call: Call) -> tuple[Any, str | None]:
        if reason := capture.load(call):
            if capture.other_largest == _LASTING_CHANGE:
                self._drop(capture)
            return _NOT_RUN, reason
        if not (edited := capture.edited_indices()):
            return self._replay(capture, call), None
        self._drop(capture)
        self._refills.note(edited)
        return self._advance(call)

    def _race(self, capture: Capture, call: Call) -> tuple[Any, str | None]:
        race, trial = self._races[capture]
        if not race.is_eagers_turn:
            outcome: tuple[Any, str | None] = race.timed(
                lambda: self._load_and_replay(capture, call)
            )
            return outcome
        result = race.timed(lambda: self._run_eagerly(call, None))
        if race.is_over:
            del self._races[capture]
            if race.is_lost:
                self._drop(capture)
                trial.refuse(reasons.SLOWER)
                self._trials.insert(0, trial)
        return result, None

    def _advance(self, call: Call) -> tuple[Any, str | None]:
        """Towards a padded capture where sizes keep changing, or else towards an exact one."""
        fresh = [i for i, t in enumerate(call.tensors) if id(t) not in self._familiar]
        self._familiar.update((id(call.tensors[i]), call.tensors[i]) for i in fresh)
        trial = unpadded = None
        if pattern := self._history.note(call):
            trial = self._find_trial(call, pattern.refreshed, pattern)
            if trial is None:
                return _NOT_RUN, self._churn
            unpadded = self._delay(trial)
        if trial is None or unpadded:
            trial = self._find_trial(call, fresh, None)
            reason = self._churn if trial is None else self._delay(trial)
            if trial is None or reason:
                return _NOT_RUN, unpadded or reason
        if trial.is_outdated() or not (trial.is_ready and trial.knows_this_thread()):
            return self._rehearse(trial, call), None
        if (capture := self._capture(trial, call)) is None:
            return _NOT_RUN, trial.reason
        if trial.pattern is not None and not capture.accepts(call):
            return _NOT_RUN, None
        if reason := capture.load(call):
            return _NOT_RUN, reason
        return self._replay(capture, call), None

    def _run_eagerly(self, call: Call, reason: str | None) -> Any:
        self._count(reason)
        with nullcontext() if reason else self._warming_up():
            start = perf_counter()
            result = call.run()
            self._ledger.note_eager(perf_counter() - start)
        self._graphs.note_fetched(call)
        return result if reason == reasons.LIVE_RESULT else results.released(result)

    @contextmanager
    def _warming_up(self) -> Iterator[None]:
        """To know the optimisers before the first rehearsal spares one."""
        stepped: list[Any] = []
        noting = tail.noting_optimizers(stepped) if self._reach.is_guess else nullcontext()
        with warming_up(), noting:
            yield
        self._reach.finishers.update((id(f), f) for f in tail.finishers_among(stepped))

    def _count(self, reason: str | None) -> None:
        reporting.step_calls[self._name, "eager" if reason else "warm-up"] += 1
        if reason:
            reporting.fallback_calls[self._name, reason] += 1

    def _replay(self, capture: Capture, call: Call) -> Any:
        result = capture.replay(call)
        self._ledger.note_replay()
        reporting.step_calls[self._name, "replayed" if capture.replays > 1 else "captured"] += 1
        return result

    def _find_capture(self, call: Call) -> Capture | None:
        captures = self._captures
        for i, capture in enumerate(captures):
            if capture.accepts(call):
                if i:
                    captures.insert(0, captures.pop(i))
                return capture
        return None

    def _drop(self, capture: Capture) -> None:
        self._captures = [other for other in self._captures if other is not capture]
        if capture.replays >= _REPLAYS_THAT_PAY:
            self._refills.clear()

    def _find_trial(
        self, call: Call, refreshed: list[int], pattern: Pattern | None
    ) -> Trial | None:
        """The ``refreshed`` tensors are copied, and any other is used in place."""
        alike = [trial for trial in self._trials if trial.has_arguments(call, refreshed, pattern)]
        for trial in alike:
            if trial.state is None or trial.state.holds():
                self._trials = [trial, *(other for other in self._trials if other is not trial)]
                trial.calls += 1
                trial.interval, trial.last_seen = self._calls - trial.last_seen, self._calls
                return trial
        if alike and self._pause:
            self._pause -= 1
            return None
        self._misses += 1
        self._pause = min(max(self._misses - _FREE_MISSES, 0), _MAX_PAUSE)
        self._churn = self._describe_miss(alike[0] if alike else None)
        if pattern and not alike:
            self._churn = None
        trials = [new := Trial(call, refreshed, pattern, self._reach, self._refills), *self._trials]
        new.last_seen = self._calls
        if alike:  # or the arguments tell it apart, and no time goes into a call that is seen once
            new.state_before(call)
        surplus = [t for t in trials if not t.calls and t.holds_objects][_MAX_UNREPEATED:]
        self._trials = [trial for trial in trials if trial not in surplus][:_MAX_TRIALS]
        return None

    def _describe_miss(self, nearest: Trial | None) -> str | None:
        if nearest is None or nearest.state is None:
            return reasons.CHANGING_ARGUMENTS if self._misses > _FREE_MISSES else None
        name = nearest.state.difference() if self._misses > _QUIET_MISSES else None
        changing = name and reasons.CHANGING_STATE.format(name=name)
        return nearest.state.obstacle or nearest.reason or changing

    def _delay(self, trial: Trial) -> str | None:
        """Why this call is neither rehearsed nor captured."""
        if trial.calls <= trial.resting_until:
            return trial.reason
        if sys.getprofile() is not None:
            return reasons.PROFILED
        trial.has_begun = trial.has_begun or self._ledger.begins(trial.calls, trial.interval)
        return None if trial.has_begun else reasons.UNPAID

    def _rehearse(self, trial: Trial, call: Call) -> Any:
        trial.is_ready, start = False, perf_counter()
        try:
            return results.released(trial.rehearse(call))
        finally:
            self._ledger.note_watched(perf_counter() - start)
            self._reach = trial.reach
            self._count(trial.reason)

    def _capture(self, trial: Trial, call: Call) -> Capture | None:
        start = perf_counter()
        _is_capturing.set()
        try:
            capture = trial.capture(call, self._ledger)
        finally:
            _is_capturing.clear()
            self._ledger.note_watched(perf_counter() - start)
        if capture is not None:
            self._trials = [other for other in self._trials if other is not trial]
            self._misses = self._pause = 0
            self._captures.insert(0, capture)
            if trial.pattern is not None and not mode.is_deterministic():
                self._races[capture] = Race(), trial
            while self._is_crowded():
                self._drop(self._captures[-1])
        return capture

    def _is_crowded(self) -> bool:
        is_small = sum(capture.nbytes for capture in self._captures) <= _SMALL_BYTES
        return len(self._captures) > (_MAX_SMALL_CAPTURES if is_small else MAX_CAPTURES)


def replay(step: Callable[_P, _R]) -> Callable[_P, _R]:
    """Runs a whole training or inference step as a CUDA graph, which spares its time in Python.

    Each call does one step's work. The first few run eagerly. Later ones are replayed for as long
    as the arguments have the same shapes and the Python state that the step reads is unchanged;
    otherwise the step is captured again. What cannot be captured runs eagerly, and
    :func:`report` gives the reason and the remedy.
    """
    if not callable(step):
        raise TypeError(f"step must be a function or another callable, got {type(step).__name__}")
    replayer, is_compiling = Replayer(step), torch.compiler.is_compiling

    @wraps(step, updated=())
    def replayed(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if is_compiling():
            return step(*args, **kwargs)
        result: _R = replayer(args, kwargs)
        return result

    return replayed
