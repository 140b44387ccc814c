"""What text and Parquet files have in common: columns, and how the user picks them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from adaptive_gnn.storage.readers import headers
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import (
    Ids,
    InputError,
    Piece,
    listing,
    shown,
)

_WHOLE = re.compile(r"-?\d{1,40}(\.0+)?|\d\.\d*0{9}e\+\d\d|\d(\.\d)?e\+(0[5-9]|1\d)")


class Table(Protocol):
    name: str
    options: Options
    header: list[str] | None
    sample: list[list[str]]  # the first rows, as text
    width: int
    count: int | None
    place: str  # what a row is called in a message

    def reader_bytes(self, columns: Sequence[int]) -> int: ...

    def ids(self, columns: Sequence[int]) -> Iterator[Ids]: ...

    def value_type(self, columns: Sequence[int]) -> tuple[int, np.dtype]: ...

    def values(self, key: int | None, columns: Sequence[int]) -> Iterator[Piece]: ...


def title(table: Table, column: int) -> str:
    named = table.header and table.header[column]
    return shown(named) if named else str(column + 1)


def resolve(table: Table, wanted: Sequence[str]) -> list[int]:
    """Each is a name, a number from 1, or a range such as 2-9."""
    columns = []
    for text in wanted:
        named, numbered = _by_name(table, text), _by_number(table, text)
        # No column has the number 0, so such a list is one of names.
        if named and numbered and named != numbered and "0" not in wanted:
            place = named[0] + 1
            raise InputError(
                f"{table.name}: {text!r} is the name of column {place} and the number of another; "
                f"give the column as a range, such as {place}-{place}"
            )
        if not named and not numbered:
            known = listing(title(table, column) for column in range(table.width))
            raise InputError(f"{table.name} has no single column {text!r}; its columns are {known}")
        columns += named or numbered
    return columns


def _by_name(table: Table, wanted: str) -> list[int]:
    names = table.header or []
    for candidates in (names, [name.casefold() for name in names]):
        for spelling in (wanted, wanted.casefold()):
            if candidates.count(spelling) == 1:
                return [candidates.index(spelling)]
    return []


def _by_number(table: Table, wanted: str) -> list[int]:
    if span := re.fullmatch(r"(\d+)(?:-(\d+))?", wanted):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= table.width:
            return list(range(first - 1, last))
    return []


def filled(table: Table) -> list[int]:
    """The columns, less a last one that only a delimiter at the end of each line makes."""
    rows = [table.header or [""], *table.sample]
    trailing = table.width > 1 and not any(row[-1] for row in rows)
    return list(range(table.width - trailing))


def unused(table: Table, used: Sequence[int | None]) -> dict[int, str]:
    """The other columns, each as a note names it."""
    others = sorted(set(filled(table)).difference(used))
    return {column: f"column {title(table, column)}" for column in others}


def is_whole(cell: str) -> bool:
    return _WHOLE.fullmatch(cell) is not None


def whole_numbers(table: Table, column: int) -> list[int]:
    """The sample of a column, or nothing if it holds anything else."""
    if not all(is_whole(row[column]) for row in table.sample):
        return []
    return [int(float(row[column])) for row in table.sample]


def may_have_numbered_header(table: Table) -> bool:
    """Whether the first row is 0, 1, 2 ..., as pandas heads columns without names."""
    unsettled = table.header is None and table.options.header is None
    first = table.sample[0] if table.sample and not table.options.skip_rows else []
    return unsettled and headers.count_columns(first)


def numbered_header_doubt(table: Table) -> str:
    role = table.options.role
    return (
        f"its first row, {shown(','.join(table.sample[0]))}, is likely the header that pandas "
        f"writes above columns without names; to skip it, {table.options.hint('header', 'yes')}, "
        f"or if it is data {role}.header=no"
    )


def counts_rows(numbers: list[int]) -> bool:
    """Whether they run 0, 1, 2 ... or 1, 2, 3 ..."""
    return numbers[:1] in ([0], [1]) and numbers == list(
        range(numbers[0], numbers[0] + len(numbers))
    )
