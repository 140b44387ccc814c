"""What the model is compared with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from adaptive_gnn.planning.selector.problem import KINDS
from adaptive_gnn.tools.tuning.timings import Measurement
from cupy_kernels.schedule import Schedule

BASIC = {
    "thread per vertex": Schedule("row", 1),
    "warp per vertex": Schedule("row", 32),
    "thread per edge": Schedule("edge", 1),
    "warp per edge": Schedule("edge", 32),
}
SINGLES = tuple(f"single {rank}" for rank in range(4))
_CLOSE = 1.1


def single_schedules(measurements: Sequence[Measurement]) -> dict[str, dict[str, Schedule]]:
    """For each kind, the schedules that were most often close to the best, each with a different
    team. The report takes whichever turns out best, so this baseline has hindsight."""
    shortlists = {}
    for kind in KINDS:
        counts: Counter[Schedule] = Counter()
        for m in measurements:
            if m.problem.kind == kind and m.seconds:
                limit = _CLOSE * min(m.seconds.values())
                counts.update(s for s, seconds in m.seconds.items() if seconds <= limit)
        by_team: dict[tuple, Schedule] = {}
        for schedule, _ in counts.most_common():
            by_team.setdefault(schedule[:3], schedule)
        shortlists[kind] = dict(zip(SINGLES, by_team.values(), strict=False))
    return shortlists
