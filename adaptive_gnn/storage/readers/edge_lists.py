"""Edge lists in text: plain tables, and the formats that declare something above the table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from adaptive_gnn.storage.readers import cells, lookalikes
from adaptive_gnn.storage.readers.adjacency import adjacency_edges
from adaptive_gnn.storage.readers.edge_tables import table_edges
from adaptive_gnn.storage.readers.folders import parts_of
from adaptive_gnn.storage.readers.lines import read_lines
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import TWO_KINDS, Edges, Ids, InputError, shown, tell
from adaptive_gnn.storage.readers.text import TextTable
from adaptive_gnn.storage.readers.text_parts import text_table

_MATRIX_MARKET = re.compile(r"%+\s*MatrixMarket\b(.*)", re.IGNORECASE)
_KONECT = re.compile(r"%\s*(sym|asym|bip)\b", re.IGNORECASE)
_THREE_COUNTS = re.compile(r"%?\s*(\d+)\s+(\d+)\s+(\d+)", re.ASCII)
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


def text_edges(path: Path, options: Options, undirected: bool) -> Edges:
    if options.format == "adjacency":
        return adjacency_edges(path, options)
    top = next(filter(None, (_top(part, options) for part in parts_of(path))), [])
    first = top[0][1] if top else ""
    if path.is_dir() and (_MATRIX_MARKET.match(first) or _KONECT.match(first)):
        raise InputError(f"{path} holds a Matrix Market or KONECT file; pass that file itself")
    if banner := _MATRIX_MARKET.match(first):
        return _matrix_market(path, options, banner[1].lower().split(), top[-1])
    if kind := _KONECT.match(first):
        return _konect(path, options, kind[1].lower(), top)
    if ".mtx" in (suffix.lower() for suffix in path.suffixes):
        raise InputError(
            f"{path} does not begin with the line %%MatrixMarket matrix coordinate ..."
        )
    table = text_table(path, options)
    for number, text in table.comments:
        if not undirected and re.search(r"\bundirected\b(?!.*twice)", text, re.IGNORECASE):
            tell(
                f"{path}: line {number} calls the graph undirected, but each edge is stored as "
                "listed; ask for undirected to add the reverse ones"
            )
            break
    edges = table_edges(table)
    if table.header_doubt and not table.comments and not lookalikes.begins_with_an_edge(table):
        next(edges.pieces())  # a plain fault in the first rows says more
        raise table.fault(table.header_doubt)
    return edges


def _top(path: Path, options: Options) -> list[tuple[int, str]]:
    """The first two lines that begin with %, and the first that does not."""
    top: list[tuple[int, str]] = []
    for lines in read_lines(path, options):
        for number, line in zip(lines.numbers.tolist(), lines.text, strict=True):
            text = line.as_py().strip()
            if not text or number <= (options.skip_rows or 0):
                continue
            if not text.startswith("%"):
                return [*top, (number, text)]
            top += [(number, text)] * (len(top) < 2)
    return top


def _matrix_market(
    path: Path, options: Options, banner: list[str], sizes: tuple[int, str]
) -> Edges:
    if len(banner) != 4 or banner[:2] != ["matrix", "coordinate"] or banner[3] not in _SYMMETRIES:
        raise InputError(
            f"{path}: expected a Matrix Market 'matrix coordinate' with a field and a symmetry, "
            f"got {shown(' '.join(banner))}"
        )
    number, text = sizes
    if text.startswith("%") or not (counts := _THREE_COUNTS.fullmatch(text)):
        raise InputError(
            f"{path}, line {number}: expected rows, columns and entries, got {shown(text)}"
        )
    rows, columns, entries = map(int, counts.groups())
    if rows != columns:
        raise InputError(f"{path} is {rows} by {columns}: {TWO_KINDS}")
    return numbered_edges(path, options, number, 1, rows, entries, banner[3] != "general")


def _konect(path: Path, options: Options, kind: str, top: list[tuple[int, str]]) -> Edges:
    if kind == "bip":
        raise InputError(f"{path} is bipartite: {TWO_KINDS}")
    second = top[1][1] if len(top) > 1 else ""
    counts = _THREE_COUNTS.fullmatch(second) if second.startswith("%") else None
    count, num_nodes = (
        (int(counts[1]), max(int(counts[2]), int(counts[3]))) if counts else (None, None)
    )
    number, banner = top[0]
    used = (2, 3) if "dynamic" in banner.lower() else ()
    edges = numbered_edges(path, options, number, 1, num_nodes, count, kind == "sym", used=used)
    if not used:
        return edges
    fixed = replace(options, skip_rows=number, header=False, delimiter=" ")
    return replace(edges, changes=partial(_changes, path, fixed))


def _changes(path: Path, options: Options) -> Iterator[np.ndarray]:
    """The third column of a dynamic network adds or removes an edge, and the fourth says when."""
    table = TextTable(path, options)
    if table.sample and table.width < 3:
        raise InputError(f"{path} is a dynamic network, but has no third column of +1 and -1")
    for chosen, blame in table.read(range(2, min(table.width, 4))):
        yield cells.to_changes(chosen, min(table.width, 4) - 2, blame)


def numbered_edges(
    path: Path,
    options: Options,
    last_skipped: int,
    first_id: int,
    num_nodes: int | None,
    count: int | None,
    symmetric: bool = False,
    delimiter: str = " ",
    used: Sequence[int] = (),
) -> Edges:
    """The edges of a format that fixes the range of its ids, and perhaps the number of its rows."""
    options.allow_only(str(path), "encoding", "skip_rows", "columns", "comments")
    fixed = replace(options, skip_rows=last_skipped, header=False, delimiter=delimiter)
    table = TextTable(path, replace(fixed, columns=options.columns or ("1", "2"), kinds="one"))
    table.id_range = range(first_id, 2**63 if num_nodes is None else first_id + num_nodes)
    edges = table_edges(table, used)

    def pieces() -> Iterator[Ids]:
        found = 0
        for ids in edges.pieces():
            found += len(ids) // 2
            yield ids
        if count is not None and found != count:
            raise InputError(f"{path} is declared to hold {count:,} edges, but holds {found:,}")

    return replace(
        edges,
        pieces=pieces,
        count=count,
        num_nodes=num_nodes,
        first_id=first_id,
        implied="links" if symmetric else "none",
    )
