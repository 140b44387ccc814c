"""Notices a table without names whose first row, or first two columns, may not be edges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from adaptive_gnn.storage.readers.sources import Ids, InputError, shown, tell
from adaptive_gnn.storage.readers.tables import Table, counts_rows
from adaptive_gnn.storage.readers.text import TextTable

# The two nodes, a weight and a time.
_USUAL_WIDTH = 4
# So many ids do not turn up in the order 0, 1, 2 ... by chance.
_LONG_RUN = 16
# Up to so many rows are too few to compare the spread of their columns.
_FEW_ROWS = 16
_MOST_DISTINCT = 1 << 14
# The ratio up to which the first two columns are unlike: with relations in the second, or first.
_UNLIKE_SPANS = 2 / 3, 1 / 2
_UNLIKE_COUNTS = 1 / 4, 1 / 4


def other_reading(table: Table, columns: Sequence[int], all_numbers: bool) -> str | None:
    """What columns that begin with three of numbers could be, other than edges and values."""
    if (width := len(columns)) < 3:
        return None
    rows = len(table.sample)
    first, second, third = (table.whole_numbers(column) for column in columns[:3])
    if all_numbers and third and rows > 2 and counts_rows(first):
        return "its first column counts the rows, as in a data frame or an adjacency list"
    if all_numbers and (width > _USUAL_WIDTH or (third and rows in (2, width))):
        return f"its {width:,} columns could be a matrix, or an edge_index that must be transposed"
    if not (first and second and third) or min(third) < 0:
        return None
    if len({table.sample[0][column].isdecimal() for column in columns[:3]}) > 1:
        return None
    low, high = sorted((max(first), max(third)))
    if 1 < rows <= _FEW_ROWS and max(second) < low and high <= 2 * low:
        return "it could hold triples such as head, relation, tail, since its middle column is low"
    if rows > 2 and min(third) <= max(first + second) and (ends := _alike(table, columns[:3])):
        return (
            f"it could hold triples such as head, relation, tail, since column {ends[1] + 1} looks "
            f"more like column {ends[0] + 1} than the first two look like each other"
        )
    return None


def _alike(table: Table, columns: Sequence[int]) -> tuple[int, int] | None:
    """The third column and one of the first two, if their values match and the other's do not.

    All rows are read, since the first ones of a sorted file show little of a column.
    """
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    distinct = [np.empty(0, np.int64)] * 3
    try:
        for ids in table.ids(columns):
            if isinstance(ids, bytes):
                return None
            rows = ids.reshape(-1, 3)
            low, high = np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0))
            distinct = [
                seen if len(seen) == _MOST_DISTINCT else np.union1d(seen, new)[:_MOST_DISTINCT]
                for seen, new in zip(distinct, rows.T, strict=True)
            ]
            if len(distinct[0]) == len(distinct[1]) == _MOST_DISTINCT:  # too many for relations
                return None
    except InputError:  # the third holds no ids, or reading the edges will meet this again
        return None
    for sizes, unlike in ((high - low + 1, _UNLIKE_SPANS), ([*map(len, distinct)], _UNLIKE_COUNTS)):
        likeness = np.minimum.outer(sizes, sizes) / np.maximum.outer(sizes, sizes)
        node = int(likeness[2, :2].argmax())
        usual, found = likeness[0, 1], likeness[2, node]
        is_far_closer = found >= 4 * usual and sizes[node] > sizes[1 - node]
        if usual <= unlike[node] and (found >= max(0.5, 1.5 * usual) or is_far_closer):
            return columns[node], columns[2]
    return None


def begins_with_an_edge(table: TextTable) -> bool:
    """Whether later rows show that a first row ``0,1`` is an edge, and not pandas's header."""
    sources, destinations = (table.whole_numbers(column) for column in range(2))
    if len(table.sample) == 1:
        return True
    if not sources or not destinations:
        return False
    edges = list(zip(sources, destinations, strict=True))
    if (0, 1) in edges[1:]:
        return False
    is_sorted = sources == sorted(sources)
    if _is_symmetric(edges) or (_meets_ids_in_order(edges) and not _meets_ids_in_order(edges[1:])):
        return True
    if not is_sorted or _begins_a_pattern(edges):
        return is_sorted
    # Graph libraries write such files, and pandas only if asked for spaces.
    if table.delimiter != " " or _breaks_a_pattern(edges):
        return False
    hint = table.options.hint("header", "yes")
    tell(f"{table.name}: its first row, '0 1', is taken as an edge; if it is a header, {hint}")
    return True


def _in_order_met(edges: list[tuple[int, int]]) -> list[int]:
    return list(dict.fromkeys(node for edge in edges for node in sorted(edge)))[:_LONG_RUN]


def _meets_ids_in_order(edges: list[tuple[int, int]]) -> bool:
    return len(met := _in_order_met(edges)) == _LONG_RUN and counts_rows(met)


def _breaks_a_pattern(edges: list[tuple[int, int]]) -> bool:
    """Whether the later rows are in order, symmetric or counted from 1, but for the first."""
    later = edges[1:]
    if later == sorted(later) and later[0] < edges[0]:
        return True
    from_one = len(later) > 2 and not any(0 in edge for edge in later)
    return _is_symmetric(later) or (from_one and not counts_rows(_in_order_met(edges)))


def _is_symmetric(edges: list[tuple[int, int]]) -> bool:
    sources = [source for source, _ in edges]
    is_sorted = sources == sorted(sources)
    # Of a sorted file, the sample holds all edges among these nodes.
    early = {edge for edge in edges if is_sorted and max(edge) < sources[-1]}
    return any(len(some) > 2 and some == {e[::-1] for e in some} for some in (set(edges), early))


def _begins_a_pattern(edges: list[tuple[int, int]]) -> bool:
    """Whether the later rows count from 0, and would have a gap without the edge from 0 to 1."""
    later = set(edges[1:])
    size = len({node for edge in later for node in edge})
    if size < _LONG_RUN or (1, 0) in later or not any(0 in edge for edge in later):
        return False
    sources = {source for source, _ in later}
    steps = sum((source, source + 1) in later for source in sources)
    is_ring = len(sources) >= _LONG_RUN and steps >= 0.75 * len(sources)
    # In a dense graph, 0 has those neighbours by chance.
    is_fan = edges[1:4] == [(0, 2), (0, 3), (0, 4)] and len(later) < 0.15 * size * len(sources)
    return is_ring or is_fan


def refusing_counts(table: Table, pieces: Iterator[Ids]) -> Iterator[Ids]:
    """Passes the edges on, and refuses a first row that could count the nodes and the edges."""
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
        raise table.fault(
            f"its first row, {shown(' '.join(first))}, could be the numbers of nodes "
            f"and edges; to skip or to keep it, {table.options.hint('header', 'yes', 'no')}"
        )
