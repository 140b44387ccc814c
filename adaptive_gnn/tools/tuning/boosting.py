"""Fits the trees of a :class:`Forest` with LightGBM, whatever the candidates are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adaptive_gnn.planning.selector.forest import Tree

PARAMETERS = {
    "learning_rate": 0.2,
    "num_leaves": 32,
    "min_data_in_leaf": 60,
    "lambda_l2": 10.0,
    "feature_fraction_bynode": 0.5,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,  # takes seconds; on a busy machine, more threads take far longer
    "seed": 0,
    "verbosity": -1,
}
_WORST, _SQUEEZE, _CLOSE = np.log(3), 0.3, 0.1
_FIELDS = dict(zip(Tree._fields, (int, float, int, int, float), strict=True))


class Contest(NamedTuple):
    """The timed candidates of one problem."""

    features: np.ndarray
    seconds: np.ndarray
    weight: float = 1.0
    head_start: np.ndarray | None = None
    """Their scores from trees that the new ones are to correct."""


def _targets(seconds: np.ndarray) -> np.ndarray:
    """Log times over the best, squeezed, since how bad a hopeless candidate is hardly matters."""
    return _SQUEEZE * np.log1p(np.minimum(np.log(seconds / seconds.min()), _WORST) / _SQUEEZE)


def boost(contests: Sequence[Contest], rounds: int) -> Any:
    """Least squares on differences within a contest, since a shift of all its scores changes no
    choice. A candidate counts the more, the closer it is to winning in truth or in its score."""
    import lightgbm

    sizes = [len(contest.seconds) for contest in contests]
    starts = np.cumsum([0, *sizes[:-1]])
    targets = np.concatenate([_targets(contest.seconds) for contest in contests])
    weights = np.repeat([contest.weight for contest in contests], sizes)
    head_starts = np.concatenate(
        [np.zeros(len(c.seconds)) if c.head_start is None else c.head_start for c in contests]
    )

    def within(reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduce.reduceat(values, starts).repeat(sizes)

    def objective(scores: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        scores = scores + head_starts
        behind = np.minimum(targets, scores - within(np.minimum, scores))
        counts, errors = weights / (1 + behind / _CLOSE) ** 2, scores - targets
        errors -= within(np.add, counts * errors) / within(np.add, counts)
        return counts * errors, counts

    features = np.concatenate([contest.features for contest in contests])
    parameters = {**PARAMETERS, "objective": objective}
    return lightgbm.train(parameters, lightgbm.Dataset(features, targets), rounds)


def trees_of(booster: Any) -> list[Tree]:
    """Read from LightGBM's text, which lists each of a tree's fields on a line."""
    trees = []
    for text in booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]:
        fields = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
        *splits, values = ([*map(kind, fields[name].split())] for name, kind in _FIELDS.items())
        trees.append(Tree._make([*splits, [round(value, 6) for value in values]]))
    return trees
