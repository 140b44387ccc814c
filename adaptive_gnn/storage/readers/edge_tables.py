"""Finds the edges in a table, and refuses a table that only looks like a list of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from adaptive_gnn.storage.readers import headers, lookalikes, node_kinds
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.sources import Edges, Ids, InputError, tell_left_out
from adaptive_gnn.storage.readers.tables import Table, counts_rows

_VALUES = re.compile(r"(edge.?)?(weight|time|timestamp|ts|date|count|rating|score|value)s?")


def table_edges(table: Table, used: Sequence[int] = ()) -> Edges:
    """The edges in a table's two columns of nodes. The caller reads the columns ``used``."""
    columns, kinds = _endpoints(table), table.options.kinds
    tell_left_out(table.name, table.unused([*columns, *used]).values())
    guessed = not table.header and table.options.header is None

    def pieces() -> Iterator[Ids]:
        ids = table.ids(columns)
        ids = lookalikes.refusing_counts(table, ids) if guessed else ids
        return node_kinds.kept_apart(table, columns, ids) if kinds == "two" else ids

    return Edges(
        table.name,
        pieces,
        table.count,
        check_kinds=None if kinds else node_kinds.kind_check(table, columns),
        reader_bytes=table.reader_bytes(columns),
    )


def _endpoints(table: Table) -> list[int]:
    hint = table.options.hint("columns", "SOURCE,DESTINATION") + ", by name or by number from 1"
    if table.options.columns:
        chosen = table.resolve(table.options.columns)
        if len(chosen) != 2 or chosen[0] == chosen[1]:
            got = table.titles(chosen)
            raise InputError(f"an edge has two different columns, got {got}; {hint}")
        return chosen
    header, columns = table.header, _without_index(table)
    is_named = bool(header) and not headers.are_placeholders(header)
    if (is_named or len(columns) == 2) and (named := headers.endpoint_columns(header)):
        return named
    if len(columns) < 2:
        raise InputError(
            f"{table.name} has one column, and an edge needs two; if its fields are separated, "
            + table.options.hint("delimiter", "NAME")
        )
    if is_named:
        names = [header[column].lower() for column in columns]
        clear = not any(map(_VALUES.fullmatch, names[:2])) and all(
            name == "w" or _VALUES.fullmatch(name) for name in names[2:]
        )
    elif len(columns) > 2 and all(row[columns[2]].startswith("{") for row in table.sample):
        clear = True  # NetworkX's dictionary of attributes
    else:
        numeric = [all(is_number(row[i] or "0") for row in table.sample) for i in columns]
        clear = len(columns) == 2 or all(numeric[:2]) or (all(numeric[2:]) and not any(numeric[:2]))
        if all(numeric[:3]) and (doubt := lookalikes.other_reading(table, columns, all(numeric))):
            raise table.fault(
                f"{doubt}; if each row is one edge, {hint}; {table.options.adjacency_hint}"
            )
    if not clear:
        known = table.titles(columns)
        raise table.fault(f"which of the columns {known} are the nodes? {hint}")
    return columns[:2]


def _without_index(table: Table) -> list[int]:
    """A data frame's index is no end of an edge, unless it may have been set to one."""
    header, columns = table.header, table.filled()
    for column in headers.key_columns(header):
        counts = counts_rows(table.whole_numbers(column))
        is_idle = counts or headers.are_placeholders(header)
        if headers.is_index(header[column]) and is_idle and len(columns) > 2:
            columns.remove(column)
    return columns
