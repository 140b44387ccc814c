"""An adjacency list: each line holds a node, and then the nodes that its edges lead to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from adaptive_gnn.storage.readers import cells, fields, headers
from adaptive_gnn.storage.readers.arrays import rows_per_piece
from adaptive_gnn.storage.readers.folders import parts_of
from adaptive_gnn.storage.readers.lines import Lines, matches, read_lines
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import Edges, Ids, InputError, shown
from adaptive_gnn.storage.readers.tables import ARROW_BYTES

# As in 0 1 2, or 0: 1, 2, or 0;[1, 2]
_NUMBERS = r'^\s*"?-?\d+\s*:?[-\d\s,;|"\[\]]*$'
# As in 0 1,10 2,5, where each neighbour has a weight.
_PAIRS = r"^\W*\d+\D.*(\d[,;|]-?\d+\s+\d|\d\s+\d+[,;|]-?\d)"
# A list that was not split, a comment, an arrow, a weight or padding.
_NO_NODE = r"^[\[#]|\]$|[,;|]|^[-=]+>?$|^\d+:[\d.]+$|^-1$"
_SAMPLE_CELLS = 1000


def adjacency_edges(path: Path, options: Options) -> Edges:
    options.allow_only(
        "an adjacency list",
        "format",
        "encoding",
        "delimiter",
        "skip_rows",
        "comments",
        "header",
        "ids",
    )

    def read() -> Iterator[tuple[Ids, np.ndarray]]:
        return (piece for part in parts_of(path) for piece in _pieces(part, options))

    if next(read(), None) is None:
        raise InputError(f"{path} holds no data")
    return Edges(
        str(path),
        lambda: (ids for ids, _ in read()),
        are_edges=lambda: (mask for _, mask in read()),
        reader_bytes=ARROW_BYTES,
    )


def _rows(path: Path, options: Options) -> Iterator[Lines]:
    has_header = options.header
    for lines in read_lines(path, options):
        lines = lines.where(
            (lines.numbers > (options.skip_rows or 0)) & lines.matching(r"[^\s,;|]")
        )
        if options.comments is None and (doubtful := lines.matching(r"^\s*[#%]\pL")).any():
            index = int(doubtful.argmax())
            if not lines.matching(_NUMBERS).any():
                why = "could be a comment or a row; " + options.hint("comments", "yes", "no")
                raise _fault(path, lines, index, f"{shown(lines.text[index].as_py())} {why}")
        if options.comments is not False:
            lines = lines.where(~lines.matching(r"^\s*[#%]"))
        if has_header and len(lines.numbers):
            lines, has_header = lines.where(lines.numbers > lines.numbers[0]), False
        if len(lines.numbers):
            yield lines


def _fault(path: Path, lines: Lines, row: int, why: str) -> InputError:
    return InputError(f"{path}, line {lines.numbers[row]}: {why}")


def _spaced(path: Path, lines: Lines, options: Options) -> Lines:
    """Whatever lies between numbers separates them. Names are separated by spaces alone."""
    is_numbers = lines.matching(_NUMBERS)
    is_doubtful = lines.matching(r"[,;|]|:(\s|$)|\t.*\S \S|\S \S.*\t") & ~is_numbers
    is_doubtful |= lines.matching(_PAIRS)
    if is_doubtful.any():
        row = int(is_doubtful.argmax())
        raise _fault(
            path,
            lines,
            row,
            f"what separates the nodes of {shown(lines.text[row].as_py())}? "
            f"{options.hint('delimiter', 'NAME')}, or if it is a header edges.header=yes",
        )
    plain = pc.replace_substring_regex(lines.text, r'[:,;|"\[\]]', " ")
    return Lines(pc.if_else(is_numbers, plain, lines.text), lines.numbers)


def _pieces(path: Path, options: Options) -> Iterator[tuple[Ids, np.ndarray]]:
    """Pairs of nodes, and which are edges. Each line's node is also paired with itself."""
    numbers_only = None
    for lines in _rows(path, options):
        split = lines if options.delimiter else _spaced(path, lines, options)
        rows = fields.split_lines(split, options.delimiter or " ", str(path))
        names = pc.utf8_trim_whitespace(rows.flatten())
        row_of = pc.list_parent_indices(rows).to_numpy()
        is_head = np.diff(row_of, prepend=-1) > 0
        heads = np.flatnonzero(is_head)
        if numbers_only is None:
            numbers_only = cells.are_numbers(names[:_SAMPLE_CELLS].to_pylist())
            first = rows[0].as_py()
            is_heading = 0 in headers.key_columns(first) or re.match("(?i)s(ource|rc)$", first[0])
            if is_heading and options.header is None:
                why = "could be a header or a node; " + options.hint("header", "yes", "no")
                raise _fault(path, lines, 0, f"{shown(first[0])} {why}")
        _check_heads(path, lines, names.take(heads).to_pylist())
        kept = np.flatnonzero(is_head | pc.not_equal(names, "").to_numpy(zero_copy_only=False))
        if options.ids is None and (odd := matches(names, _NO_NODE)).any():
            index = int(odd.argmax())
            why = f"does not look like one node; if it is a name, {options.hint('ids', 'text')}"
            raise _fault(path, lines, row_of[index], f"{shown(names[index].as_py())} {why}")
        step = rows_per_piece(128 + 4 * pc.max(pc.binary_length(names)).as_py())
        for some in np.split(kept, range(step, len(kept), step)):
            pairs = np.column_stack([heads[row_of[some]], some]).ravel()
            blame = partial(_blame, path, lines, row_of[pairs])
            yield cells.to_ids(names.take(pairs), numbers_only, options, blame), ~is_head[some]


def _blame(path: Path, lines: Lines, rows: np.ndarray, index: int, why: str) -> InputError:
    return _fault(path, lines, int(rows[index]), why)


def _check_heads(path: Path, lines: Lines, heads: list[str]) -> None:
    """Lines that hold only the neighbours, as METIS's do, soon begin with one of them twice."""
    rows: dict[str, int] = {}
    for row, head in enumerate(heads):
        if rows.setdefault(head, row) != row:
            why = f"a second list for the node {shown(head)}; a line must begin with its own node"
            raise _fault(path, lines, row, why)
