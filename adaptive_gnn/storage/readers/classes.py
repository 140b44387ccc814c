"""Labels that are words. Their classes are numbered in the order of their names."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

import numpy as np

from adaptive_gnn.storage.format.manifest import CLASS_BYTES
from adaptive_gnn.storage.readers.sources import Piece, shown
from adaptive_gnn.storage.readers.tables import Table

_LIKE_MISSING = re.compile(r"-|\?|\\N|#?n/?a|<na>|nan|null|none", re.IGNORECASE)
# Also with a unit, as a fraction, or as a date or time: no class that a user would want numbered.
_LIKE_A_NUMBER = re.compile(r"[-+$€£]?[\d.,][\d.,:/ e+-]*[%$€£]?|[-+]?inf(inity)?", re.IGNORECASE)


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
    for piece in table.words(None, column):
        new = set(piece.values).difference(names, options.blanks)
        names |= new
        size += sum(len(json.dumps(name)) + 4 for name in new)
        if size > CLASS_BYTES:
            raise table.fault(
                f"column {table.titles([column])} has {len(names):,} or more different labels, "
                f"and their names take over {CLASS_BYTES:,} bytes; number the classes, or "
                + options.hint("columns", "COLUMN")
            )
    if options.classes is None:
        _check_names(table, sorted(names))
    return sorted(names)


def _check_names(table: Table, names: list[str]) -> None:
    options, spellings = table.options, dict[str, str]()
    known = set(names)
    for name in names:
        if len(parts := re.split(r"\s*[,;|]\s*", name)) > 1 and known.intersection(parts):
            raise table.fault(
                f"{shown(name)} could be several labels; give each a column of 0 and 1, or if it "
                f"is one class, {options.hint('classes', 'yes')}"
            )
        if _LIKE_MISSING.fullmatch(name):
            raise table.fault(
                f"{shown(name)} could be a class or stand for no label; "
                f"{options.hint('missing', name)}, or if it is a class labels.classes=yes"
            )
        if (first := spellings.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise table.fault(
                f"{shown(first)} and {shown(name)} could be one class; spell them alike, or if "
                f"they are two, {options.hint('classes', 'yes')}"
            )


def numbered(table: Table, key: int | None, column: int, classes: list[str]) -> Iterator[Piece]:
    numbers = {name: number for number, name in enumerate(classes)}
    for piece in table.words(key, column):
        values = np.array([numbers.get(word, -1) for word in piece.values], np.int64)
        yield piece._replace(values=values.clip(0), blank=values < 0)
