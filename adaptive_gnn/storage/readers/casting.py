"""Gives rows the type that the option ``dtype`` asks for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from adaptive_gnn.storage.format.manifest import DTYPES
from adaptive_gnn.storage.readers.arrays import AS_BITS
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, Piece, Rows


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
        for piece in rows.pieces():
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
    # A piece as given, copied, and as float64.
    size = rows.reader_bytes + 24 * int(np.prod(rows.shape))
    bits_of = name if name in AS_BITS else None
    return replace(rows, pieces=pieces, dtype=dtype, bits_of=bits_of, reader_bytes=size)
