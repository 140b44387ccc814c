"""Adds reverse edges."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from adaptive_gnn.storage.conversion.grouping import label_groups
from adaptive_gnn.storage.conversion.intake import Stream
from adaptive_gnn.storage.conversion.workspace import Workspace


def _turned(ends: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return ends.reshape(-1, 2)[chosen, ::-1].ravel()


def with_each_reversed(ends: Iterable[np.ndarray]) -> Stream:
    """Each edge and then its reverse, self loops too, as OGB's loader orders them."""
    return Stream(lambda: (piece.reshape(-1, 2)[:, [0, 1, 1, 0]].ravel() for piece in ends))


def with_links_reversed(ends: Iterable[np.ndarray]) -> Stream:
    """The edges, and then the reverse of all but self loops."""
    return Stream(
        lambda: chain(ends, (_turned(piece, piece[::2] != piece[1::2]) for piece in ends))
    )


def with_missing_reversed(space: Workspace, ends: Iterable[np.ndarray]) -> Stream:
    """The edges, and then the reverse of each whose reverse is not among them."""

    def reverse(pairs: np.ndarray) -> np.ndarray:
        return pairs >> 32 | (pairs & 0xFFFFFFFF) << 32

    def lacks_reverse(pairs: np.ndarray) -> np.ndarray:
        known, wanted = np.sort(pairs), reverse(pairs)
        return known.take(known.searchsorted(wanted), mode="clip") != wanted

    def packed() -> Iterator[np.ndarray]:
        return (piece[::2].astype(np.int64) << 32 | piece[1::2] for piece in ends)

    def either_way(pairs: np.ndarray) -> np.ndarray:
        return np.minimum(pairs, reverse(pairs))

    lacking = label_groups(space, packed(), either_way, lacks_reverse, "reversing edges")
    added = space.spool()
    for piece, flags in zip(ends, lacking, strict=True):
        added.append(_turned(piece, flags > 0).astype(np.int32))
    return Stream(lambda: chain(ends, added))
