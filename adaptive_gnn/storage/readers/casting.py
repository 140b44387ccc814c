"""Gives rows the type that the option ``dtype`` asks for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from adaptive_gnn.storage.format.manifest import DTYPES
from adaptive_gnn.storage.readers.arrays import AS_BITS, rows_per_piece
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, Piece, Rows


def _shortened(rows: Rows) -> Iterator[Piece]:
    """An array's pieces, cut so that they are no larger once they are widened."""
    step = rows_per_piece(8 * math.prod(rows.shape))
    for piece in rows.pieces():
        if not rows.is_array:
            yield piece
            continue
        yield from (Piece(piece.values[i : i + step]) for i in range(0, len(piece.values), step))


def cast(rows: Rows, options: Options) -> Rows:
    """Floats are rounded to the nearest. A value that the type has no room for is refused."""
    name = options.dtype
    if name is None or name == (rows.bits_of or rows.dtype.name):
        return rows
    if rows.dtype.kind == "c":
        raise InputError(f"{rows.name} holds complex numbers, which are not cast to {name}")
    target, held = DTYPES[name], AS_BITS.get(name, DTYPES[name])

    def pieces() -> Iterator[Piece]:
        done = 0
        for piece in _shortened(rows):
            given = torch.tensor(piece.values)
            given = given.view(DTYPES[rows.bits_of]).float() if rows.bits_of else given
            values, exact = given.to(target), given.double()
            lost = (
                values.isinf() & exact.isfinite() if values.is_floating_point() else values != exact
            )
            if lost.any():
                place = tuple(lost.nonzero()[0].tolist())
                raise InputError(
                    f"{rows.name}, row {done + place[0] + 1}: {name} cannot hold "
                    f"{given[place].item()}; {options.hint('dtype', 'float32', 'float64')}"
                )
            done += len(values)
            yield piece._replace(values=values.view(held).numpy())

    dtype = torch.empty(0, dtype=held).numpy().dtype
    # A row as given, copied, and as float64.
    size = rows.reader_bytes + 24 * math.prod(rows.shape)
    bits_of = name if name in AS_BITS else None
    return replace(rows, pieces=pieces, dtype=dtype, bits_of=bits_of, reader_bytes=size)
