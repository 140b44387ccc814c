"""Finds a menu's lowest score by scoring a few lines of its grid.

From the rule's setting it takes the best shape, its best setting, and the best shape again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import product

import numpy as np

from adaptive_gnn.planning.selector.features import menu_features
from adaptive_gnn.planning.selector.menu import Menu, Setting
from adaptive_gnn.planning.selector.table import COLUMNS
from cupy_kernels.schedule import Schedule

Scorer = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""Of so many cells, given the features of their shapes and settings. One column serves all."""


def _padded(features: np.ndarray) -> np.ndarray:
    """Whole rows are copied into a table fastest."""
    return np.pad(features, ((0, 0), (0, COLUMNS - features.shape[1])), mode="edge")


class _Form:
    """The shapes that sort, or those that do not, by the settings that go with them."""

    def __init__(self, menu: Menu, form: str) -> None:
        self._shapes = [i for i, shape in enumerate(menu.shapes) if shape.form == form]
        self._settings = np.flatnonzero(menu.offered[self._shapes[0]]).tolist()
        self._starts = {menu.settings[number]: j for j, number in enumerate(self._settings)}
        cells = list(product(self._shapes, self._settings))
        self._is_small = len(cells) <= COLUMNS
        if self._is_small:
            self._shapes, self._settings = map(list, zip(*cells, strict=True))
        shapes, settings = menu_features(menu)
        self._of_shapes = _padded(shapes[:, self._shapes])
        self._of_settings = _padded(settings[:, self._settings])
        self._numbers = np.array(self._shapes)

    def _start(self, wanted: Setting) -> int:
        if wanted not in self._starts:
            own = self._of_settings[:, : len(self._settings)].T
            self._starts[wanted] = int(np.abs(np.log1p(own) - np.log1p(wanted)).sum(1).argmin())
        return self._starts[wanted]

    def lowest(
        self, start: Setting, score: Scorer, bonuses: np.ndarray | None
    ) -> tuple[float, int, int]:
        shapes, settings = self._of_shapes, self._of_settings

        def best_shape(chosen: np.ndarray) -> tuple[float, int]:
            scores = score(shapes, chosen, len(self._shapes))
            if bonuses is not None:
                scores -= bonuses.take(self._numbers)
            return scores[i := int(scores.argmin())], i

        if self._is_small:
            lowest, i = best_shape(settings)
            return lowest, self._shapes[i], self._settings[i]
        first = self._start(start)
        lowest, i = best_shape(settings[:, first : first + 1])
        j = int(score(shapes[:, i : i + 1], settings, len(self._settings)).argmin())
        if j != first:
            lowest, i = best_shape(settings[:, j : j + 1])
        return lowest, self._shapes[i], self._settings[j]


@cache
def forms_of(menu: Menu) -> list[_Form]:
    return [_Form(menu, form) for form in dict.fromkeys(shape.form for shape in menu.shapes)]


def descend(menu: Menu, start: Schedule, score: Scorer, bonuses: np.ndarray | None) -> Schedule:
    """``bonuses`` are taken off the scores of each shape."""
    setting = Setting(*start[-3:])
    return menu.schedule(*min(form.lowest(setting, score, bonuses) for form in forms_of(menu))[1:])
