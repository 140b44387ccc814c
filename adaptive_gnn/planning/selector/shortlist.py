"""The few schedules that are worth timing: well scored, unlike each other, and cheap to try."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adaptive_gnn.planning.selector.menu import Shape
from cupy_kernels.schedule import Schedule

LENGTH = 8
_MOST_SHAPES, _MOST_CUTS = 5, 4
"""Each shape is a kernel to compile and load, and each cut a list of tasks to build."""
_ALIKE = 0.02
"""Added to a score for each earlier pick with the same team, since those err alike."""
_CONSIDERED = 256


def shortlist(
    given: Sequence[Schedule], offered: Sequence[Schedule], scores: np.ndarray
) -> list[Schedule]:
    """It starts with the ``given``."""
    picks = [*dict.fromkeys(given)]
    rest = {offered[i]: float(scores[i]) for i in scores.argsort()[:_CONSIDERED]}
    while len(picks) < LENGTH:
        shapes, cuts = {*map(Shape.of, picks)}, {pick[-2:] for pick in picks}
        teams = [pick[:4] for pick in picks]
        allowed = {
            schedule: score + _ALIKE * teams.count(schedule[:4])
            for schedule, score in rest.items()
            if schedule not in picks
            and (len(cuts) < _MOST_CUTS or schedule[-2:] in cuts)
            and (len(shapes) < _MOST_SHAPES or Shape.of(schedule) in shapes)
        }
        if not allowed:
            break
        picks.append(min(allowed, key=allowed.__getitem__))
    return picks
