"""Cells of text that each hold a list of numbers, as ``1,0,0`` or ``[0.5 1.5]`` do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adaptive_gnn.storage.readers.cells import Blame
from adaptive_gnn.storage.readers.fields import is_number

_BRACKETS = r"^\[\s*(.*?)\s*\]$"
# With a decimal comma, or with separators of thousands.
_ONE_NUMBER = re.compile(
    r"[-+]?(\d*,\d+([eE][-+]?\d+)?|\d{1,3}([,. ]\d\d\d?)*[,. ]\d{3}([.,]\d+)?)"
)


def _split(cells: Any) -> Any:
    """By commas, or in a cell that has none by spaces."""
    inner = pc.replace_substring_regex(cells, _BRACKETS, r"\1")
    spaced = pc.replace_substring_regex(inner, r"\s+", ",")
    return pc.split_pattern(pc.if_else(pc.match_substring(inner, ","), inner, spaced), ",")


def _is_list(cell: str, items: list[str]) -> bool:
    if re.match(_BRACKETS, cell):
        return True
    return not _ONE_NUMBER.fullmatch(cell) and sum(is_number(item.strip()) for item in items) > 1


def list_length(sample: list[str]) -> int | None:
    """That of the first cell, if most of a column's cells are lists."""
    if not any(re.search(r"[\[, ]", cell) for cell in sample):
        return None
    lists = _split(pa.array(sample)).to_pylist()
    return len(lists[0]) if 2 * sum(map(_is_list, sample, lists)) > len(sample) else None


def spread(cells: Any, lengths: Sequence[int | None], blame: Blame) -> tuple[Any, Blame]:
    """Rows of cells with each list's items in its place. ``lengths`` is None for other columns."""
    if not any(lengths):
        return cells, blame
    width, columns = len(lengths), []
    for column, length in enumerate(lengths):
        items = cells[column::width]
        if length is not None:
            items = _split(items)
            found = pc.list_value_length(items).to_numpy()
            if (found != length).any():
                row = int((found != length).argmax())
                why = f"a list of {found[row]:,} values, but the first row's has {length:,}"
                raise blame(row * width + column, why)
            items = pc.utf8_trim_whitespace(items.flatten())
        columns.append(items)
    rows, joined = len(cells) // width, pa.concat_arrays(columns)
    runs = np.split(np.arange(len(joined)), np.cumsum([len(items) for items in columns])[:-1])
    order = np.hstack([run.reshape(rows, -1) for run in runs])
    origins = np.repeat(np.arange(width), [length or 1 for length in lengths])

    def blame_cell(index: int, why: str) -> Any:
        row, place = divmod(index, len(origins))
        return blame(row * width + int(origins[place]), why)

    return joined.take(order.ravel()), blame_cell
