"""Gives a value to the nodes that a table of labels leaves out, or leaves blank."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from adaptive_gnn.storage.conversion.id_ranges import used_ids
from adaptive_gnn.storage.conversion.intake import SeenRows, Stream
from adaptive_gnn.storage.readers.arrays import rows_per_piece
from adaptive_gnn.storage.readers.sources import InputError, tell

Keys = Iterable[np.ndarray] | None


def completed(table: SeenRows, keys: Keys, num_nodes: int) -> tuple[SeenRows, Keys]:
    """The labels with a row for each node, and the nodes of those rows."""
    source = table.source
    lacking = num_nodes - table.count
    blank = sum(int(mask.reshape(len(mask), -1).any(1).sum()) for mask in table.blanks)
    if not lacking and not blank:
        return table, keys
    if all(mask.all() for mask in table.blanks):
        raise InputError(f"{source.name} has no label for any node")
    dtype, fill = _filling(table)
    tell(
        f"{source.name}: {lacking + blank:,} of the {num_nodes:,} nodes lack a label; it is {fill}"
    )
    step = rows_per_piece(8 * math.prod(source.shape))

    def others() -> Iterator[np.ndarray]:
        is_other = ~used_ids(keys, num_nodes) if keys is not None else np.zeros(0, bool)
        for first in range(0, len(is_other), step):
            if len(ids := first + np.flatnonzero(is_other[first : first + step])):
                yield ids

    def values() -> Iterator[np.ndarray]:
        for rows, mask in zip(table.values, table.blanks, strict=True):
            yield np.where(mask, np.array(fill, dtype), rows.astype(dtype))
        yield from (np.full((len(ids), *source.shape), fill, dtype) for ids in others())

    def nodes() -> Iterator[np.ndarray]:
        yield from keys or ()
        yield from others()

    whole = replace(table, values=Stream(values), dtype=dtype, count=num_nodes)
    return whole, None if keys is None else Stream(nodes)


def _filling(table: SeenRows) -> tuple[np.dtype, float]:
    """A type that holds the labels and the value for none, and that value."""
    source, fill = table.source, table.source.fill
    if fill is None and table.dtype.kind == "f":
        return table.dtype, math.nan
    dtype = np.promote_types(table.dtype, np.min_scalar_type(-abs(fill or 1) - 1))
    if table.dtype.kind != "f" and dtype.kind != "i":
        raise InputError(f"{source.name} lacks labels; set the option labels.dtype=int64")
    pieces = zip(table.values, table.blanks, strict=True)
    if fill is None and any((rows[~mask].astype(dtype) == -1).any() for rows, mask in pieces):
        raise InputError(
            f"{source.name} has the label -1, which nodes without a label would get too; set the "
            "option labels.fill=NUMBER, which may be -1"
        )
    return dtype, -1 if fill is None else fill
