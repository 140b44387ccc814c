"""What text and Parquet files have in common: columns, and the choice among them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from adaptive_gnn.storage.readers import headers
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import (
    Edges,
    Ids,
    InputError,
    Piece,
    Rows,
    listing,
    shown,
    tell,
    tell_left_out,
)

_SOME_ID = re.compile(r"([\W_]id|Id|ID)$")
_WHOLE = re.compile(r"-?\d+(\.0)?|\d\.\d*0{9}e\+\d\d")
_EDGE_VALUES = re.compile(r"(edge.?)?(weight|w|time|timestamp|ts|date|count|rating|score|value)s?")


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


def _resolve(table: Table, wanted: str) -> list[int]:
    """A name, a number from 1, or a range such as 2-9."""
    names = table.header or []
    for candidates in (names, [name.casefold() for name in names]):
        for spelling in (wanted, wanted.casefold()):
            if candidates.count(spelling) == 1:
                return [candidates.index(spelling)]
    if span := re.fullmatch(r"(\d+)(?:-(\d+))?", wanted):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= table.width:
            return list(range(first - 1, last))
    known = listing(title(table, column) for column in range(table.width))
    raise InputError(f"{table.name} has no single column {wanted!r}; its columns are {known}")


def _chosen(table: Table) -> list[int]:
    return [column for name in table.options.columns or () for column in _resolve(table, name)]


def _filled(table: Table) -> list[int]:
    """The columns, less a last one that only a delimiter at the end of each line makes."""
    rows = [table.header or [""], *table.sample]
    trailing = table.width > 1 and not any(row[-1] for row in rows)
    return list(range(table.width - trailing))


def _tell_unused(table: Table, used: Sequence[int | None]) -> None:
    unused = sorted(set(_filled(table)).difference(used))
    tell_left_out(table.name, (f"column {title(table, column)}" for column in unused))


def _endpoints(table: Table) -> list[int]:
    hint = table.options.hint("columns", "SOURCE,DESTINATION") + ", by name or by number from 1"
    if table.options.columns:
        if len(chosen := _chosen(table)) != 2:
            raise InputError(f"an edge has two columns, got {len(chosen)}; {hint}")
        return chosen
    if table.header and (named := headers.endpoint_columns(table.header)):
        return named
    columns = _filled(table)
    if len(columns) < 2:
        raise InputError(
            f"{table.name} has one column, and an edge needs two; if its fields are separated, "
            + table.options.hint("delimiter", "NAME")
        )
    if table.header:
        clear = all(_EDGE_VALUES.fullmatch(table.header[i].lower()) for i in columns[2:])
    else:
        numeric = [all(is_number(row[i] or "0") for row in table.sample) for i in columns]
        clear = all(numeric[:2]) or (all(numeric[2:]) and (len(columns) == 2 or not numeric[0]))
    if not clear:
        known = listing(title(table, column) for column in columns)
        raise InputError(f"{table.name}: which of the columns {known} are the nodes? {hint}")
    return columns[:2]


def table_edges(table: Table) -> Edges:
    columns = _endpoints(table)
    _tell_unused(table, columns)
    return Edges(
        table.name,
        lambda: table.ids(columns),
        table.count,
        reader_bytes=table.reader_bytes(columns),
    )


def _key(table: Table) -> int | None:
    options = table.options
    hint = options.hint("key", "COLUMN", "none")
    if options.key is not None:
        return None if options.key.lower() == "none" else _resolve(table, options.key)[0]
    if len(_filled(table)) < 2:
        return None
    if named := headers.key_columns(table.header or []):
        if len(named) > 1:
            known = listing(title(table, column) for column in named)
            raise InputError(f"{table.name}: which of the columns {known} names the node? {hint}")
        return named[0]
    for column in _filled(table) if table.header else [0]:
        if _mostly_differ(table, column, lambda cell: not is_number(cell) and cell[:1] not in "[{"):
            return column
    like_ids = [i for i, name in enumerate(table.header or []) if _SOME_ID.search(name)]
    for column in [*like_ids, 0]:
        if _mostly_differ(table, column, _WHOLE.fullmatch):
            tell(f"{table.name}: column {title(table, column)} is taken as the node of each row")
            return column
    return None


def _mostly_differ(table: Table, column: int, could_be_id: Callable[[str], object]) -> bool:
    cells = [row[column] for row in table.sample]
    return 2 * len(set(filter(could_be_id, cells))) > len(cells)


def table_rows(table: Table) -> Rows:
    key = _key(table)
    ids = [] if key is None else [key, *headers.key_columns(table.header or [])]
    columns = _chosen(table) or [column for column in _filled(table) if column not in ids]
    if not columns:
        raise InputError(f"{table.name} has no column of values")
    if key is None and table.header is None:
        _check_first_row(table)
    _tell_unused(table, [key, *columns])
    width, dtype = table.value_type(columns)
    shape = () if width == 1 and table.options.role == "labels" else (width,)

    def pieces() -> Iterator[Piece]:
        for piece in table.values(key, columns):
            yield piece._replace(values=piece.values.reshape(-1, *shape))

    needed = table.reader_bytes(columns)
    keyed = key is not None
    return Rows(
        table.name, pieces, shape, dtype, table.count, keyed, place=table.place, reader_bytes=needed
    )


def _check_first_row(table: Table) -> None:
    """A data frame without names for its columns is saved with their numbers as its header."""
    options = table.options
    counting = table.sample[:1] == [[str(i) for i in range(table.width)]]
    if counting and table.width > 2 and options.header is None:
        hint = options.hint("header", "yes", "no")
        raise InputError(f"{table.name}: its first row counts from 0 as a header might; {hint}")
