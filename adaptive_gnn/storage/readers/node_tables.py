"""Finds the values in a table of features or labels, and the column that names each row's node."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import numpy as np

from adaptive_gnn.storage.readers import classes, headers
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, Piece, Rows, tell
from adaptive_gnn.storage.readers.tables import WHOLE, Table, counts_rows

_SOME_ID = re.compile(r"([\W_]id|Id|ID)$")


def table_rows(table: Table, other: Options | None = None) -> Rows:
    """A table's features or labels. If it gives both, ``other`` are the other role's options."""
    doubt, key = table.header_doubt, _key(table, other is not None)
    if doubt and key is None and table.width > 2:
        raise table.fault(doubt)
    columns = table.resolve(table.options.columns) or _values(table, key, other)
    if not columns:
        raise InputError(f"{table.name} has no column of values")
    are_labels, names = table.options.role == "labels", None
    if table.options.classes and (len(columns) > 1 or table.options.dtype):
        raise table.fault("classes are named in one column, and their numbers take no dtype")
    if are_labels and len(columns) == 1 and classes.has_classes(table, columns[0]):
        names = classes.find_classes(table, columns[0])
    width, dtype = table.value_type(columns) if names is None else (1, np.dtype("int64"))
    shape = () if width == 1 and are_labels else (width,)
    rival = _rival_key(table, key)
    is_guessed = table.header_line is not None and table.options.header is None

    def pieces() -> Iterator[Piece]:
        count = 0
        if names is None:
            found = table.values(key, columns)
        else:
            found = classes.numbered(table, key, columns[0], names)
        for piece in found:
            rows = piece.values.reshape(-1, *shape)
            count += len(rows)
            if rival and rival[0] <= (table.count or count):
                raise table.fault(_rival_doubt(table, rival[1], key))
            blank = None if piece.blank is None else piece.blank.reshape(rows.shape)
            yield piece._replace(values=rows, blank=blank)

    return Rows(
        table.name,
        pieces,
        shape,
        dtype,
        table.count,
        keyed=key is not None,
        header_doubt=doubt,
        may_lack=are_labels,
        doubt_if_partial=doubt or (None if key is None else _index_doubt(table, key)),
        key_title=table.header[key] if is_guessed and key is not None else None,
        fill=table.options.fill,
        classes=names,
        place=table.place,
        reader_bytes=table.reader_bytes(columns),
        unused=table.unused([key, *columns]),
    )


def _values(table: Table, key: int | None, other: Options | None) -> list[int]:
    """The columns of this role, where the user names none. A label is never a feature unasked."""
    names, role = table.header, table.options.role
    ids = [] if key is None else [key, *headers.key_columns(names)]
    taken = table.resolve(other.columns) if other else []
    free = table.filled(without=ids + taken)
    labels = [column for column in headers.label_columns(names) if column in free]
    if taken and role == "features":
        return free
    named = {names[column].lower(): column for column in free if names}
    # Beside x, y may be a coordinate, unless the two must give a feature and a label.
    if not labels and "y" in named and ("x" not in named or (other and len(free) == 2)):
        labels = [named["y"]]
    if other is None:
        if role == "features" and 1 < len(labels) < len(free):
            raise table.fault(
                f"the columns {table.titles(labels)} "
                "could be labels, or features such as words; to say which columns are features, "
                + table.options.hint("columns", "COLUMNS")
            )
        chosen = labels if role == "labels" else [c for c in free if c not in labels]
        return chosen or free
    if not labels and taken and len(free) == 1:
        labels = free
    stems = {names[column].rstrip("0123456789") for column in labels if names}
    if not labels or len(stems) > 1 or (labels == free and not taken):
        known = table.titles(free or taken)
        raise InputError(
            f"{table.name} gives both features and labels; which of the columns {known} is the "
            "label? set the option labels.columns=COLUMN, and the others are the features; a "
            "column is both if features.columns names it too"
        )
    return labels if role == "labels" else [column for column in free if column not in labels]


def _key(table: Table, gives_both: bool) -> int | None:
    """The column that names each row's node: by its name, or else by its different values."""
    options = table.options
    hint = options.hint("key", "COLUMN", "none")
    if options.key is not None:
        return None if options.by_position else table.resolve([options.key])[0]
    if len(table.filled()) < 2:
        return None
    if named := headers.key_columns(table.header):
        if any(row[column] != row[named[0]] for row in table.sample for column in named):
            known = table.titles(named)
            raise table.fault(f"which of the columns {known} names the node? {hint}")
        return min(named, key=lambda column: headers.is_index(table.header[column]))
    labels = headers.label_columns(table.header)
    for column in table.filled() if table.header else [0]:
        may_be_label = column and (options.role == "labels" or gives_both)
        if may_be_label and (column in labels or _repeats_beside_ids(table, column)):
            continue
        if _mostly_differ(table, column, _could_be_a_name) and (
            not column or table.is_text(column)
        ):
            return column
    like_ids = [i for i, name in enumerate(table.header) if _SOME_ID.search(name)]
    for column in [*like_ids, 0]:
        # Some of 0.0, 0.5, 1.0 are whole, but not because they are ids.
        in_floats = all(re.search("[.,]", cell) for cell in table.sampled(column))
        if column in labels or (in_floats and not table.whole_numbers(column)):
            continue
        if _mostly_differ(table, column, WHOLE.fullmatch):
            tell(
                f"{table.name}: column {table.titles([column])} is taken as the node of each row; "
                f"if it is not, {hint}"
            )
            return column
    return None


def _repeats_beside_ids(table: Table, column: int) -> bool:
    """As the names of classes do, beside a first column of different integers."""
    count = len(table.sample)
    return len(set(table.sampled(column))) < count == len(set(table.whole_numbers(0)))


def _could_be_a_name(cell: str) -> bool:
    return not is_number(cell) and cell[:1] not in "[{"


def _mostly_differ(table: Table, column: int, could_be_id: Callable[[str], object]) -> bool:
    cells = table.sampled(column)
    return 2 * len(set(filter(could_be_id, cells))) > len(cells)


def _could_hold_ids(table: Table, key: int | None) -> Iterator[tuple[int, list[int]]]:
    """The columns of different integers, with their samples, beside no key or a frame's index."""
    others = table.filled(without=[key])
    if table.options.key is not None or len(others) < 2:
        return
    if key is not None and table.header and not headers.is_index(table.header[key]):
        return
    for column in sorted(set(others).difference(headers.label_columns(table.header))):
        ids = table.whole_numbers(column)
        if ids and len(set(ids)) == len(ids):
            yield column, ids


def _rival_doubt(table: Table, column: int, key: int | None) -> str:
    options, usual = table.options, "none" if key is None else key + 1
    return (
        f"column {table.titles([column])} could name the node of each row; "
        f"{options.hint('key', 'COLUMN')} if it does, or else {options.role}.key={usual}"
    )


def _index_doubt(table: Table, key: int) -> str | None:
    """Notices a key that may only number the rows of a data frame, beside a column of ids."""
    keys = table.whole_numbers(key)
    rivals = (column for column, ids in _could_hold_ids(table, key) if ids != keys)
    return next((_rival_doubt(table, column, key) for column in rivals), None)


def _rival_key(table: Table, key: int | None) -> tuple[int, int] | None:
    """The largest sampled value and the position of a column that could hold the ids instead.

    Rows in their order, or by a data frame's index, fit any graph of as many nodes. No later check
    would notice that they were meant to go by another column.
    """
    if len(table.sample) < 2:
        return None
    rivals, keys = [], [] if key is None else table.whole_numbers(key)
    for column, ids in _could_hold_ids(table, key):
        shifts = {id - other for id, other in zip(ids, keys, strict=False)}
        agrees = counts_rows(ids) if key is None else len(shifts) <= 1
        if min(ids) >= 0 and not agrees:
            rivals.append((max(ids), column))
    return min(rivals, default=None)
