"""Runs the watchers' own work out of the profiler's sight, under which it is five times slower.

Python sends no events while a profile function runs, so the work is handed to that. Taking the
function off and on again would have Python 3.12 instrument all code anew each time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def unwatched(work: Callable[[], _T], outcome: list[Any]) -> _T:
    """``outcome`` is empty. :func:`serve` fills it on entry, unless no profiler is listening."""
    if not outcome:
        return work()
    if outcome[0] is not None:
        raise outcome.pop(0)
    result: _T = outcome[1]
    return result


def serve(work: Callable[[], Any], outcome: list[Any]) -> None:
    """An exception that left a profile function would switch it off."""
    try:
        outcome += None, work()
    except BaseException as error:  # noqa: BLE001
        outcome.append(error)
