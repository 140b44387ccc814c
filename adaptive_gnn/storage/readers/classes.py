"""Labels that are words. Their classes are numbered in the order of their names."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from adaptive_gnn.storage.format.manifest import CLASS_BYTES
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.sources import Piece, shown
from adaptive_gnn.storage.readers.tables import Table

_FALSE = {"true": "false", "True": "False", "TRUE": "FALSE"}
_LIKE_MISSING = re.compile(r"-|\?|\\N|#?n/?a|<na>|nan|null|none", re.IGNORECASE)
# Also with a unit, as a fraction, or as a date or time: no class that a user would want numbered.
_LIKE_A_NUMBER = re.compile(r"[-+$€£]?[\d.,][\d.,:/ e+-]*[%$€£]?|[-+]?inf(inity)?", re.IGNORECASE)
# As (1, 0), tensor(0.5), a|b, 1.5 kg and a number with a typeset minus are.
_LIKE_VALUES = re.compile(r"^[\[({]|^\w+\(.*\d.*\)$|[|;]|^[-+]?\d*[.,]\d|^\u2212\d|^\d+ \w{1,3}$")


def has_classes(table: Table, column: int) -> bool:
    if table.options.classes is not None:
        return table.options.classes
    if table.options.dtype or not table.is_text(column):
        return False
    cells = table.sampled(column)
    if not any(_is_label(table, cell) for cell in cells):
        words = (word for piece in table.words(None, column) for word in piece.values)
        cells = [next((word for word in words if _is_label(table, word)), "")]
    labels = [cell for cell in cells if _is_label(table, cell)]
    return 2 * sum(not _LIKE_A_NUMBER.fullmatch(cell) for cell in labels) > len(labels)


def _is_label(table: Table, cell: str) -> bool:
    return cell not in table.options.blanks and not _LIKE_MISSING.fullmatch(cell)


def find_classes(table: Table, column: int) -> list[str]:
    names: set[str] = set()
    size, options = 0, table.options
    first, repeats = table.sample[0][column] if table.sample else "", 0
    for piece in table.words(None, column):
        repeats += int((piece.values == first).sum())
        new = set(piece.values).difference(names, options.blanks)
        names |= new
        size += sum(len(json.dumps(name)) + 4 for name in new)
        if size > CLASS_BYTES:
            raise table.fault(
                f"column {table.titles([column])} has {len(names):,} or more different labels, "
                f"and their names take over {CLASS_BYTES:,} bytes; number the classes, or "
                + options.hint("columns", "COLUMN")
            )
    is_settled = table.header or options.header is not None
    if not is_settled and repeats == 1 and not any(map(is_number, table.sample[0])):
        raise table.fault(
            f"no other row has the first row's label {shown(first)}, so it could be a header; "
            + options.hint("header", "yes", "no")
        )
    if options.classes is None:
        _check_names(table, sorted(names))
    if len(names) == 1 and (opposite := _FALSE.get(min(names))):
        names.add(opposite)  # so that true is 1
    return sorted(names)


def _check_names(table: Table, names: list[str]) -> None:
    options, spellings = table.options, dict[str, str]()
    known = set(names)
    for name in names:
        if _LIKE_VALUES.search(name) or ("," in name and known & set(re.split(", ?", name))):
            raise table.fault(
                f"{shown(name)} could be several labels, or a number; give each a column of plain "
                f"numbers, or if it is one class, {options.hint('classes', 'yes')}"
            )
        if _LIKE_MISSING.fullmatch(name):
            raise table.fault(
                f"{shown(name)} could be a class or stand for no label; "
                f"{options.hint('missing', name)}, or if it is a class labels.classes=yes"
            )
        if (first := spellings.setdefault(_plain(name), name)) != name:
            raise table.fault(
                f"{shown(first)} and {shown(name)} could be one class; spell them alike, or if "
                f"they are two, {options.hint('classes', 'yes')}"
            )


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def numbered(table: Table, key: int | None, column: int, classes: list[str]) -> Iterator[Piece]:
    numbers = {name: number for number, name in enumerate(classes)}
    for piece in table.words(key, column):
        values = np.array([numbers.get(word, -1) for word in piece.values], np.int64)
        yield piece._replace(values=values.clip(0), blank=values < 0)
