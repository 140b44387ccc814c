"""Notices numbers in text that float32, the default type, would not keep apart."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np

from adaptive_gnn.storage.readers.cells import Blame
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, shown

# Closer than this, as 0.3 and 0.1 + 0.2 are, two values are one with float64's own errors.
_NOISE = 1e-14
# Among many measurements a few always merge, and that does no harm.
_MOST_MERGED = 0.1


class Rounding:
    """Sees each batch of a table. Its faults are a changed whole number and a flattened column."""

    def __init__(self, width: int, options: Options) -> None:
        self._options = options
        self._steps, self._merged = np.zeros((2, width), np.int64)
        self._examples: dict[int, InputError] = {}
        self.changed: InputError | None = None

    def see(self, cells: Any, exact: np.ndarray, blame: Blame) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.changed = self.changed or self._find_changed(cells, exact, blame)
            if (exact != exact.astype(np.float32)).any():
                self._count_merged(cells, exact.reshape(-1, len(self._steps)), blame)

    def flattened(self) -> InputError | None:
        columns = np.flatnonzero(self._merged > _MOST_MERGED * self._steps)
        return self._examples[int(columns[0])] if len(columns) else None

    def _find_changed(self, cells: Any, exact: np.ndarray, blame: Blame) -> InputError | None:
        large = np.flatnonzero(abs(exact) >= 2**24)
        large = large[exact[large] % 1 == 0]
        for index, cell in zip(large.tolist(), cells.take(large).to_pylist(), strict=True):
            number = Decimal(cell.replace(",", "."))
            to_the_unit = int(number.as_tuple().exponent) <= 0  # 3e10 is not
            if to_the_unit and int(number) != int(rounded := np.float32(exact[index])):
                wider = "float64" if abs(number) <= 2**53 else "int64"
                hint = self._options.hint("dtype", wider, "float32")
                return blame(
                    index, f"{shown(cell)} would be rounded to {int(rounded)} in float32; {hint}"
                )
        return None

    def _count_merged(self, cells: Any, rows: np.ndarray, blame: Blame) -> None:
        ordered = np.sort(rows, axis=0)
        steps = np.diff(ordered, axis=0) > _NOISE * abs(ordered[1:])
        # Probabilities crowd at 0 and 1, by steps that are nothing beside the column's range.
        spread = np.fmin(np.fmax.reduce(rows) - ordered[0], 1)
        matters = np.diff(ordered, axis=0) > np.finfo(np.float32).eps * spread
        merged = steps & matters & (np.diff(ordered.astype(np.float32), axis=0) == 0)
        self._steps += steps.sum(0)
        self._merged += merged.sum(0)
        for column in set(np.flatnonzero(merged.any(0)).tolist()) - self._examples.keys():
            pair = ordered[merged[:, column].argmax() :, column][:2]
            first, second = (
                int((rows[:, column] == v).argmax()) * rows.shape[1] + column for v in pair
            )
            values = " and ".join(shown(cells[index].as_py()) for index in (first, second))
            hint = self._options.hint("dtype", "float64", "float32")
            self._examples[column] = blame(
                first, f"{values} would be rounded to one float32; {hint}"
            )
