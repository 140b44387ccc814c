"""Turns measurements into a model."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from adaptive_gnn.planning.selector.features import Candidates
from adaptive_gnn.planning.selector.menu import menu_for
from adaptive_gnn.planning.selector.model import Model
from adaptive_gnn.planning.selector.problem import KINDS
from adaptive_gnn.tools.tuning import boosting
from adaptive_gnn.tools.tuning.timings import Measurement

_ROUNDS = {"reused": 110, "once": 70, "grouped": 70, "map": 50, "dot": 120}
_CORRECTING_ROUNDS = 30
"""A decision takes time in proportion to the trees."""
_FEWEST_CASES = 12


def _contest(measurement: Measurement, table: Candidates, base: Model | None) -> boosting.Contest:
    problem, gpu, timed = measurement.problem, measurement.gpu, measurement.on_menu()
    table.pose(problem, gpu)
    features = []
    for count in table.batches(menu_for(problem), timed):
        table.derive(count)
        features.append(table.values[:, :count].T.copy())
    return boosting.Contest(
        np.concatenate(features),
        np.array(list(timed.values())),
        # Large graphs get fewer timings, and matter more.
        np.clip((problem.num_edges / 2**19) ** 0.25, 0.5, 3),
        base.scores(problem, gpu, timed) if base else None,
    )


def train(measurements: Iterable[Measurement], base: Model | None = None) -> Model:
    """Fits trees for each kind that has enough cases. With a ``base``, they correct its own."""
    given = [*measurements]
    # Without a list of tasks, a kernel does the same on a reused graph as on buckets.
    given += [
        m._replace(problem=m.problem.as_grouped()) for m in given if m.problem.kind == "reused"
    ]
    useful, table = [m for m in given if len(m.on_menu()) > 1], Candidates()
    trees = dict(base.trees) if base else {}
    for kind in KINDS:
        corrected = base if kind in trees else None
        contests = [_contest(m, table, corrected) for m in useful if m.problem.kind == kind]
        if len(contests) >= _FEWEST_CASES:
            booster = boosting.boost(contests, _CORRECTING_ROUNDS if corrected else _ROUNDS[kind])
            trees[kind] = [*trees.get(kind, ()), *boosting.trees_of(booster)]
    return Model(trees)
