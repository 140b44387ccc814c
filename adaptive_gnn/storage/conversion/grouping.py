"""Brings equal values of a stream together, to label them, and restores the stream's order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from adaptive_gnn.storage.conversion.sorting import Sorter, whole_keys
from adaptive_gnn.storage.conversion.workspace import Workspace
from adaptive_gnn.storage.format.integers import scrambled

_BIN_BITS = 17

Mapper = Callable[[np.ndarray], np.ndarray]


def label_groups(
    space: Workspace, pieces: Iterable[np.ndarray], kin: Mapper, label: Mapper, stage: str
) -> Iterator[np.ndarray]:
    """A label for each value, piece by piece. No piece may be empty.

    Values for which ``kin`` gives the same integer come to ``label`` in the same call. All those
    calls are made before this returns.
    """
    distinct, inverses = space.spool(), space.spool()
    bin_counts, sizes = np.zeros(1 << _BIN_BITS, np.int64), []
    dtype = np.dtype(np.int64)
    for piece in space.track(pieces, f"{stage}: collecting", None):
        values, inverse = np.unique(piece, return_inverse=True)
        np.add.at(bin_counts, scrambled(kin(values), _BIN_BITS), 1)
        distinct.append(values)
        inverses.append(inverse.astype(np.int32))
        sizes.append(len(values))
        dtype = values.dtype

    by_bin = Sorter(space, bin_counts, value=dtype, piece=np.int32, place=np.int32)
    for number, values in enumerate(space.track(distinct, f"{stage}: sorting", sum(sizes))):
        bins, places = scrambled(kin(values), _BIN_BITS), np.arange(len(values))
        by_bin.add(key=bins, value=values, piece=np.full(len(values), number), place=places)
    distinct.close()

    by_piece = Sorter(space, np.array(sizes, np.int64), place=np.int32, label=np.int32)
    for records in space.track(whole_keys(by_bin), f"{stage}: matching", sum(sizes)):
        by_piece.add(key=records["piece"], place=records["place"], label=label(records["value"]))

    def restored() -> Iterator[np.ndarray]:
        inverse_of = iter(inverses)
        for several in whole_keys(by_piece):
            for records in np.split(several, np.flatnonzero(np.diff(several["key"])) + 1):
                labels = np.empty(len(records), np.int32)
                labels[records["place"]] = records["label"]
                yield labels[next(inverse_of)]
        inverses.close()

    return restored()
