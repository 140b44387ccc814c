"""Splits lines into fields, and finds out by what."""

from __future__ import annotations

import csv
import re
from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from adaptive_gnn.storage.readers.lines import Lines
from adaptive_gnn.storage.readers.options import DELIMITERS, Options
from adaptive_gnn.storage.readers.sources import InputError, shown

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|([^"\s]\S*)|\S', re.ASCII)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None and not cell.endswith(",")


def split_line(line: str, delimiter: str) -> list[str] | None:
    """A line's fields, or None for unbalanced quotes. A space stands for any run of blanks."""
    if delimiter == " ":
        found = [match.groups() for match in _SPACED_FIELD.finditer(line)]
        if (None, None) in found:
            return None
        return [bare or quoted.replace('""', '"').strip() for quoted, bare in found]
    try:
        reader = csv.reader(
            [line.rstrip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True
        )
        return [cell.strip() for cell in next(reader)]
    except csv.Error:
        return None


def split_lines(lines: Lines, delimiter: str, source: str) -> Any:
    """An Arrow array with a list of fields for each line."""
    if pc.any(pc.match_substring(lines.text, '"')).as_py():
        texts = lines.text.to_pylist()
        rows = [split_line(line, delimiter) for line in texts]
        if None in rows:
            index = rows.index(None)
            raise InputError(
                f"{source}, line {lines.numbers[index]}: unbalanced quotes in "
                f"{shown(texts[index])}; a field cannot span lines"
            )
        return pa.array(rows, pa.list_(pa.string()))
    if delimiter == " ":
        return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines.text))
    return pc.split_pattern(lines.text, delimiter)


def usual_width(rows: list[list[str] | None]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it. Later rows break a tie."""
    widths = Counter(len(row) for row in reversed(rows) if row)
    return widths.most_common(1)[0] if widths else (0, 0)


def find_delimiter(sample: list[str], source: str, options: Options) -> str:
    """The delimiter that splits the most lines alike. Titles and bad rows are thus outvoted.

    ``csv.Sniffer`` cannot serve: it takes a decimal comma for the delimiter, and never doubts.
    """
    rows = {mark: [split_line(line, mark) for line in sample] for mark in DELIMITERS.values()}
    votes = {mark: usual_width([r for r in rows[mark] if r and len(r) > 1])[1] for mark in rows}
    fitting = [mark for mark in rows if 2 * votes[mark] > len(sample)]
    if not fitting:
        return max(votes, key=votes.__getitem__) if options.role == "edges" else "\t"
    best, spaced = fitting[0], [row for row in rows[" "] if row]
    if best == "\t" and all(",\t" in line for line in sample):
        return ","
    if best == "\t":
        return " " if votes[" "] > votes["\t"] else best
    if options.role == "edges" and 2 * sum(map(_begins_with_an_edge, spaced)) > len(sample):
        return " "
    if best == "," and " " in fitting:
        with_comma = [cell for row in spaced for cell in row if "," in cell]
        if all(map(is_number, with_comma)):  # decimal commas, or names that end in a number
            if all(is_number(row[0]) for row in spaced[1:]) or votes[" "] > votes[","]:
                return " "
            raise InputError(
                f"{source}: both commas and spaces could separate the fields of "
                f"{shown(sample[-1])}; {options.hint('delimiter', 'comma', 'space')}"
            )
    if best in ";|" and votes[","] > votes[best]:
        return ","
    if best in ";|" and votes[","] == votes[best] and not _has_plain_cells(rows[best]):
        if _has_plain_cells(rows[","], columns=2):
            return ","
        name = next(name for name, mark in DELIMITERS.items() if mark == best)
        raise InputError(
            f"{source}: both {best!r} and ',' could separate the fields of {shown(sample[-1])}; "
            + options.hint("delimiter", name, "comma")
        )
    return best


def _begins_with_an_edge(row: list[str]) -> bool:
    """Two numbers, or two names before NetworkX's dictionary. Any delimiter may follow those."""
    numbers = len(row) > 2 and (row[0] + row[1]).isdecimal() and row[2][:1] not in ",;|"
    return numbers or (len(row) > 2 and row[2].startswith("{'") and row[1][-1:] not in ",;|")


def _has_plain_cells(rows: list[list[str] | None], columns: int | None = None) -> bool:
    """Whether the cells are free of other delimiters, decimal commas aside."""
    cells = (cell for row in rows if row for cell in row[:columns])
    return all(is_number(cell) or not re.search("[,;|]", cell) for cell in cells)
