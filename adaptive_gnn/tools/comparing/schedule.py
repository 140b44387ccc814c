"""Which steps are watched, which are timed, and which is the last."""

from __future__ import annotations

from time import perf_counter

from adaptive_gnn.tools.comparing.records import Order, Step, Watch

CHECKED, PROFILED = (0, 1, 15), (2, 16, 17, 18)
"""Among the steps of a kind. The later ones see the routes of a graph that keeps coming back."""
FIRST_STEADY = 20
FEWEST_STEPS = 5
"""With fewer, no step is both unwatched and followed by another."""
_MOST_CHECKS = 24
_TRACED, _STEPS_BEFORE_TRACING = 5, 30
"""A trace of the GPU slows later launches, so it takes the steps before the last."""


def is_timed(step: Step) -> bool:
    return step.watch is Watch.NONE and not step.is_disturbed


def is_steady(step: Step) -> bool:
    return is_timed(step) and step.index >= FIRST_STEADY


class Schedule:
    def __init__(self, order: Order) -> None:
        self._order, self._checks = order, 0
        self._limit = order.steps
        self._began: float | None = None

    def is_over(self, number: int) -> bool:
        """Whether to stop the script rather than begin the step with this number."""
        return self._limit is not None and number >= self._limit

    def watch(self, number: int, index: int, is_on_gpu: bool) -> Watch:
        self._mind_the_time(number, _TRACED * is_on_gpu)
        end = self._order.expected_steps or self._limit
        if is_on_gpu and end and _STEPS_BEFORE_TRACING <= end - 1 - _TRACED <= number < end - 1:
            return Watch.BUSY
        if number + 1 == self._limit or (index in CHECKED and self._checks < _MOST_CHECKS):
            self._checks += 1
            return Watch.CHECK
        return Watch.PROFILE if index in PROFILED else Watch.NONE

    def _mind_the_time(self, number: int, traced: int) -> None:
        if self._began is None:
            self._began = perf_counter()
        seconds, end = self._order.seconds, number + traced + 1
        if seconds and number >= _STEPS_BEFORE_TRACING and perf_counter() - self._began > seconds:
            self._limit = min(self._limit or end, end)
