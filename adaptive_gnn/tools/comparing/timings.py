"""What a run's steps cost once they are steady, and what came before."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, median

from adaptive_gnn.tools.comparing import schedule
from adaptive_gnn.tools.comparing.records import Kind, Run, Step, Watch

_FEWEST_STEADY = 3
_STALL, _STEPS_PER_STALL = 3, 20
"""A step that takes so many times the median is left out, unless such steps are frequent."""


@dataclass(frozen=True)
class Pace:
    """Of one kind of step. The times are means, since a loader may prepare many batches at once."""

    count: int
    seconds: float
    loader_seconds: float
    timed: int
    is_steady: bool
    """False if the script was so short that warm-up steps had to be timed."""
    stall_seconds: float
    """What late compilations and other rare pauses have added."""


def by_kind(run: Run) -> dict[Kind, list[Step]]:
    kinds = defaultdict[Kind, list[Step]](list)
    for step in run.steps:
        kinds[step.kind].append(step)
    return dict(kinds)


def _seconds(step: Step) -> float:
    return step.seconds or 0.0


def _own_seconds(step: Step) -> float:
    return _seconds(step) - step.loader_seconds


def _pace(steps: list[Step]) -> Pace | None:
    timed = [step for step in steps if step.seconds and schedule.is_timed(step)]
    steady = [step for step in timed if schedule.is_steady(step)]
    is_steady = len(steady) >= _FEWEST_STEADY
    chosen = sorted(steady if is_steady else timed[len(timed) // 3 :], key=_own_seconds)
    if not chosen:
        return None
    usual, stalls = median(map(_seconds, chosen)), list[Step]()
    for _ in range(-(-len(chosen) // _STEPS_PER_STALL)):
        if _own_seconds(chosen[-1]) > _STALL * usual:
            stalls.append(chosen.pop())
    return Pace(
        count=len(steps),
        seconds=fmean(map(_seconds, chosen)),
        loader_seconds=fmean(step.loader_seconds for step in chosen),
        timed=len(chosen),
        is_steady=is_steady,
        stall_seconds=sum(_seconds(step) - usual for step in stalls),
    )


def paces(run: Run) -> dict[Kind, Pace]:
    return {kind: pace for kind, steps in by_kind(run).items() if (pace := _pace(steps))}


def mean_seconds(found: dict[Kind, Pace], counts: dict[Kind, int]) -> float:
    """Of a step, in a mixture of so many of each kind."""
    return sum(n * found[kind].seconds for kind, n in counts.items()) / sum(counts.values())


def loader_share(found: dict[Kind, Pace]) -> float:
    whole = sum(pace.count * pace.seconds for pace in found.values())
    return sum(pace.count * pace.loader_seconds for pace in found.values()) / whole


def host_share(run: Run, found: dict[Kind, Pace]) -> float | None:
    """In which the GPU is idle. The trace gives its work, and the unwatched steps the time."""
    traced = [step.kind for step in run.steps if step.watch is Watch.BUSY]
    if run.busy_seconds is None or not set(traced) <= set(found):
        return None
    return max(1 - run.busy_seconds / sum(found[kind].seconds for kind in traced), 0.0)


def warm_up_seconds(run: Run, found: dict[Kind, Pace]) -> float:
    """What the first steps and the stalls took beyond steady steps: compiling, mostly."""
    first = [s for s in run.steps if s.index < schedule.FIRST_STEADY and s.kind in found]
    excess = sum(s.seconds - found[s.kind].seconds for s in first if s.seconds is not None)
    return max(excess, 0.0) + sum(p.stall_seconds for p in found.values() if p.is_steady)


def module_seconds(steps: list[Step]) -> dict[str, tuple[float, float]]:
    """Forward and backward: the medians of the late profiled steps, or else of the early one."""
    profiled = [step.profile for step in steps if step.profile]
    profiled = profiled[1:] or profiled
    names = dict.fromkeys(name for profile in profiled for name in profile)
    each = {name: [profile[name] for profile in profiled if name in profile] for name in names}
    return {n: (median(t[0] for t in ts), median(t[1] for t in ts)) for n, ts in each.items()}
