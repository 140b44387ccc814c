"""Turns measurements into models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adaptive_gnn.planning.selector.table import Table
from adaptive_gnn.sampling.selection.features import LAYOUT, fill, likeness
from adaptive_gnn.sampling.selection.model import Model
from adaptive_gnn.tools.tuning import boosting
from benchmarks.sampling.timings import Measurement
from benchmarks.selector.folds import family_groups

ROUNDS = 150
_FEWEST_CONTESTS = 60


def train(measurements: Sequence[Measurement]) -> Model:
    """A case is a contest at each number of uses. A kind with too few gets no trees."""
    table = Table(LAYOUT)
    contests: dict[str, list[boosting.Contest]] = {}
    for measurement in measurements:
        for problem, costs in measurement.reuses():
            if len(costs) > 1 and (like := likeness(problem)):
                fill(table, like, measurement.gpu, list(costs))
                table.derive(len(costs))
                features, seconds = table.values[:, : len(costs)].T.copy(), [*costs.values()]
                contest = boosting.Contest(features, np.array(seconds))
                contests.setdefault(like.kind, []).append(contest)
    return Model(
        {
            kind: boosting.trees_of(boosting.boost(own, ROUNDS))
            for kind, own in contests.items()
            if len(own) >= _FEWEST_CONTESTS
        }
    )


def held_out_models(
    measurements: Sequence[Measurement], judged: Sequence[Measurement]
) -> dict[str, Model]:
    """For each family among the `judged`, a model that has not seen it."""
    models: dict[str, Model] = {}
    for left_out in family_groups({m.family for m in judged}):
        model = train([m for m in measurements if m.family not in left_out])
        models |= dict.fromkeys(left_out, model)
    return models
