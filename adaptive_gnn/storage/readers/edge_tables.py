"""Finds the edges in a table, and refuses a table that only looks like a list of them."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from adaptive_gnn.storage.readers import headers, tables
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.sources import (
    Edges,
    Ids,
    InputError,
    listing,
    shown,
    tell_left_out,
)
from adaptive_gnn.storage.readers.tables import Table, title

_VALUES = re.compile(r"(edge.?)?(weight|time|timestamp|ts|date|count|rating|score|value)s?")
# The two nodes, a weight and a time.
_USUAL_WIDTH = 4


def table_edges(table: Table) -> Edges:
    columns = _endpoints(table)
    tell_left_out(table.name, tables.unused(table, columns).values())
    guessed = table.header is None and table.options.header is None

    def pieces() -> Iterator[Ids]:
        return _refusing_counts(table, table.ids(columns)) if guessed else table.ids(columns)

    return Edges(table.name, pieces, table.count, reader_bytes=table.reader_bytes(columns))


def _endpoints(table: Table) -> list[int]:
    hint = table.options.hint("columns", "SOURCE,DESTINATION") + ", by name or by number from 1"
    if table.options.columns:
        chosen = tables.resolve(table, table.options.columns)
        if len(chosen) != 2 or chosen[0] == chosen[1]:
            got = listing(title(table, column) for column in chosen)
            raise InputError(f"an edge has two different columns, got {got}; {hint}")
        return chosen
    if table.header and (named := headers.endpoint_columns(table.header)):
        return named
    columns = tables.filled(table)
    if len(columns) < 2:
        raise InputError(
            f"{table.name} has one column, and an edge needs two; if its fields are separated, "
            + table.options.hint("delimiter", "NAME")
        )
    if table.header:
        names = [table.header[column].lower() for column in columns]
        clear = not any(map(_VALUES.fullmatch, names[:2])) and all(
            name == "w" or _VALUES.fullmatch(name) for name in names[2:]
        )
    elif len(columns) > 2 and all(row[2].startswith("{") for row in table.sample):
        clear = True  # NetworkX's dictionary of attributes
    else:
        numeric = [all(is_number(row[i] or "0") for row in table.sample) for i in columns]
        clear = all(numeric[:2]) or (all(numeric[2:]) and (len(columns) == 2 or not numeric[0]))
        if all(numeric) and (doubt := _other_reading(table, len(columns))):
            raise InputError(f"{table.name}: {doubt}; if each row is one edge, {hint}")
    if not clear:
        known = listing(title(table, column) for column in columns)
        raise InputError(f"{table.name}: which of the columns {known} are the nodes? {hint}")
    return columns[:2]


def _other_reading(table: Table, width: int) -> str | None:
    """What a table of numbers without a header could be, other than edges and their values."""
    if width < 3:
        return None
    rows, third = len(table.sample), tables.whole_numbers(table, 2)
    if third and rows > 2 and tables.counts_rows(tables.whole_numbers(table, 0) or [-1]):
        return "its first column counts the rows, as in a data frame or an adjacency list"
    if width > _USUAL_WIDTH or (third and rows in (2, width)):
        return f"its {width:,} columns could be a matrix, or an edge_index that must be transposed"
    return None


def _refusing_counts(table: Table, pieces: Iterator[Ids]) -> Iterator[Ids]:
    """Many programs write the numbers of nodes and of edges above the edges."""
    others, largest = -1, 0
    for ids in pieces:
        if isinstance(ids, bytes):
            yield ids
            yield from pieces
            return
        others += len(ids) // 2
        largest = max(largest, int(np.max(ids)))
        yield ids
    first = table.sample[0]
    if others > 2 and first[0] == str(largest) and str(others) in first[1:]:
        raise InputError(
            f"{table.name}: its first row, {shown(' '.join(first))}, could be the numbers of nodes "
            f"and edges; to skip or to keep it, {table.options.hint('header', 'yes', 'no')}"
        )
