"""Finds the values in a table of features or labels, and the column that names each row's node."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from adaptive_gnn.storage.readers import headers, tables
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.sources import InputError, Piece, Rows, listing, tell
from adaptive_gnn.storage.readers.tables import Table, title

_SOME_ID = re.compile(r"([\W_]id|Id|ID)$")


def table_rows(table: Table) -> Rows:
    key = _key(table)
    ids = [] if key is None else [key, *headers.key_columns(table.header or [])]
    columns = tables.resolve(table, table.options.columns or ())
    columns = columns or [column for column in tables.filled(table) if column not in ids]
    if not columns:
        raise InputError(f"{table.name} has no column of values")
    if key is None and table.header is None:
        _check_first_row(table)
    width, dtype = table.value_type(columns)
    shape = () if width == 1 and table.options.role == "labels" else (width,)
    rival = _rival_key(table, key)

    def check_rival(count: int) -> None:
        if rival and rival[0] <= count:
            options, usual = table.options, "none" if key is None else key + 1
            raise InputError(
                f"{table.name}: column {title(table, rival[1])} could name the node of each row; "
                f"{options.hint('key', 'COLUMN')} if it does, or else {options.role}.key={usual}"
            )

    def pieces() -> Iterator[Piece]:
        count = 0
        for piece in table.values(key, columns):
            count += len(piece.values)
            check_rival(table.count or count)
            yield piece._replace(values=piece.values.reshape(-1, *shape))

    return Rows(
        table.name,
        pieces,
        shape,
        dtype,
        table.count,
        keyed=key is not None,
        place=table.place,
        reader_bytes=table.reader_bytes(columns),
        unused=tables.unused(table, [key, *columns]),
    )


def _key(table: Table) -> int | None:
    options = table.options
    hint = options.hint("key", "COLUMN", "none")
    if options.key is not None:
        return None if options.by_position else tables.resolve(table, [options.key])[0]
    if len(tables.filled(table)) < 2:
        return None
    if named := headers.key_columns(table.header or []):
        if len(named) > 1:
            known = listing(title(table, column) for column in named)
            raise InputError(f"{table.name}: which of the columns {known} names the node? {hint}")
        return named[0]
    for column in tables.filled(table) if table.header else [0]:
        if _mostly_differ(table, column, lambda cell: not is_number(cell) and cell[:1] not in "[{"):
            return column
    like_ids = [i for i, name in enumerate(table.header or []) if _SOME_ID.search(name)]
    for column in [*like_ids, 0]:
        if _mostly_differ(table, column, tables.is_whole):
            tell(
                f"{table.name}: column {title(table, column)} is taken as the node of each row; "
                f"if it is not, {hint}"
            )
            return column
    return None


def _mostly_differ(table: Table, column: int, could_be_id: Callable[[str], object]) -> bool:
    cells = [row[column] for row in table.sample]
    return 2 * len(set(filter(could_be_id, cells))) > len(cells)


def _rival_key(table: Table, key: int | None) -> tuple[int, int] | None:
    """The largest sampled value and the position of a column that could hold the ids instead.

    Rows in their order, or by a data frame's index, fit any graph of as many nodes. No later check
    would notice that they were meant to go by another column.
    """
    others = [column for column in tables.filled(table) if column != key]
    if table.options.key is not None or len(others) < 2 or len(table.sample) < 2:
        return None
    if key is not None and table.header and not headers.is_index(table.header[key]):
        return None
    rivals = []
    for column in others:
        ids = tables.whole_numbers(table, column)
        if ids and min(ids) >= 0 and len(set(ids)) == len(ids):
            agrees = tables.counts_rows(ids) if key is None else _follows(ids, table, key)
            rivals += [] if agrees else [(max(ids), column)]
    return min(rivals, default=None)


def _follows(ids: list[int], table: Table, key: int) -> bool:
    keys = tables.whole_numbers(table, key)
    return not keys or len({id - other for id, other in zip(ids, keys, strict=True)}) == 1


def _check_first_row(table: Table) -> None:
    """A data frame without names for its columns is saved with their numbers as its header."""
    options = table.options
    counting = table.sample[:1] == [[str(i) for i in range(table.width)]]
    if counting and table.width > 2 and options.header is None:
        hint = options.hint("header", "yes", "no")
        raise InputError(f"{table.name}: its first row counts from 0 as a header might; {hint}")
