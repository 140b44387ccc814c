"""Turns cells of text into node ids and numbers."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.lines import matches
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import Ids, InputError, shown

# Makes the error for the cell at a position.
Blame = Callable[[int, str], InputError]

_INTEGER = "^(0|-?[1-9][0-9]*)$"
# As pandas, C, NumPy and R write whole floats. Not 1.000, nor a spreadsheet's rounded 1.23E+11.
_AS_FLOAT = (
    r"^-?((0|[1-9][0-9]*)(\.(0|00|0000+))?|[0-9]\.[0-9]{18}e\+[0-9]{2}"
    r"|[1-9](\.[1-9])?e\+(0[5-9]|1[0-5]))$"
)
_MILLIONS = re.compile(r"\d{1,3}(\.\d{3}){2}")
_DIGITS = "^-?[0-9]+$"
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

# Closer than this, as 0.3 and 0.1 + 0.2 are, two values are one with float64's own errors.
_NOISE = 1e-14
# Among many measurements a few always merge, and that does no harm.
_MOST_MERGED = 0.1


def _first(mask: np.ndarray) -> int:
    return int(mask.argmax())


def are_numbers(sample: list[str]) -> bool:
    """Whether these ids are meant as numbers, so that a word among them is a fault."""
    plain = (
        is_number(re.sub(r"\s(?=\d{3}\b)", "", cell)) and not re.match("0[0-9]", cell)
        for cell in sample
    )
    # As an IP address is.
    dotted = (cell.count(".") > 1 and not _MILLIONS.fullmatch(cell) for cell in sample)
    return 2 * (sum(plain) - sum(dotted)) > len(sample)


def to_ids(cells: Any, numbers_only: bool, options: Options, blame: Blame) -> Ids:
    """Node ids: integers if all read back as written, and else names. So 007 is not 7."""
    if options.ids is None and matches(cells, _INTEGER).all():
        try:
            return pc.cast(cells, pa.int64()).to_numpy()
        except pa.ArrowInvalid:  # beyond 64 bits
            pass
    elif options.ids is None and numbers_only and matches(cells, _AS_FLOAT).all():
        floats = pc.cast(cells, pa.float64()).to_numpy()
        if ((floats % 1 == 0) & (abs(floats) < 2**53)).all():
            return floats.astype(np.int64)
    names = cells.to_pylist()
    if "" in names:
        raise blame(names.index(""), "a node's name is empty")
    if numbers_only and options.ids is None and not (digits := matches(cells, _DIGITS)).all():
        index = _first(~digits)
        hint = options.hint("ids", "text")
        raise blame(index, f"{shown(names[index])} is not a whole number; if it is a name, {hint}")
    return "\0".join(names).replace("\xa0", " ").encode()


def to_ids_in(allowed: range, cells: Any, blame: Blame) -> np.ndarray:
    ids = _parse(cells, cells, pa.int64(), "is not a node's number", blame)
    if (outside := (ids < allowed.start) | (ids > allowed.stop - 1)).any():
        index = _first(outside)
        raise blame(index, f"{ids[index]} is outside {allowed.start} to {allowed.stop - 1}")
    return ids


def to_changes(cells: Any, width: int, blame: Blame) -> np.ndarray:
    """Rows of +1 or -1 and a time, which is 0 where the ``width`` is 1."""
    values = _parse(pc.utf8_ltrim(cells, "+"), cells, pa.float64(), "is not a number", blame)
    if (wrong := abs(values[::width]) != 1).any():
        index = _first(wrong) * width
        raise blame(index, f"{shown(cells[index].as_py())} neither adds (+1) nor removes (-1)")
    return np.pad(values.reshape(-1, width), ((0, 0), (0, 2 - width)))


def find_decimal(sample: list[str], delimiter: str, source: str, options: Options) -> str:
    if options.decimal:
        return options.decimal
    if options.role == "labels" and set(sample) == {"1,0", "0,1"}:
        raise InputError(
            f"{source}: '0,1' could be a fraction or a list; write a list in brackets, or "
            + options.hint("decimal", "comma")
        )
    marked = [cell for cell in sample if is_number(cell) and ("," in cell or "." in cell)]
    commas = sum("," in cell for cell in marked)
    mark = "," if 2 * commas > len(marked) else "."
    if marked and (mark == "," or delimiter == ";") and all(map(_THOUSANDS.fullmatch, marked)):
        hint = options.hint("decimal", "comma" if mark == "," else "point")
        raise InputError(
            f"{source}: {shown(marked[0])} could be a fraction or a number of thousands; remove "
            f"thousands separators, or {hint}"
        )
    return mark


def to_numbers(
    cells: Any, dtype: str | None, decimal: str, options: Options, blame: Blame
) -> tuple[np.ndarray, np.ndarray]:
    """Without a ``dtype``, int64 if all are whole and otherwise float32; and the same unrounded."""
    if dtype in (None, "int64") and (dtype or matches(cells, _DIGITS).all()):
        # pandas writes the integers of a column with gaps as 7.0.
        plain = pc.replace_substring_regex(cells, r"\.0$", "") if dtype else cells
        whole = _parse(plain, cells, pa.int64(), "is not a whole number of 64 bits", blame)
        return whole, whole
    written = cells
    if decimal == ",":  # swapped, so that a point is a fault as well
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    why = (
        f"is not a number with the decimal mark {decimal!r}; write a missing value as nan, "
        f"or {options.hint('columns', 'A,B')} or {options.role}.decimal"
    )
    if options.role == "labels":
        why += "; labels.missing=TEXT stands for no label, and labels.classes=yes takes words"
    exact = _parse(cells, written, pa.float64(), why, blame)
    with np.errstate(over="ignore"):
        values = exact.astype(dtype or "float32")
    if (lost := np.isinf(values) & np.isfinite(exact)).any():
        index, hint = _first(lost), options.hint("dtype", "float64")
        raise blame(
            index, f"{shown(written[index].as_py())} is too large for {values.dtype}; {hint}"
        )
    return values, exact


def _parse(cells: Any, written: Any, kind: Any, why: str, blame: Blame) -> np.ndarray:
    try:
        return pc.cast(cells, kind).to_numpy()
    except pa.ArrowInvalid:
        begin, end = 0, len(cells)
    while end - begin > 1:  # Arrow does not say where
        middle = (begin + end) // 2
        try:
            pc.cast(cells[begin:middle], kind)
            begin = middle
        except pa.ArrowInvalid:
            end = middle
    raise blame(begin, f"{shown(written[begin].as_py())} {why}")


class Rounding:
    """Notices, batch by batch, where float32 would change a whole number or flatten a column."""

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
