"""Adds reverse edges."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import chain

import numpy as np

from adaptive_gnn.storage.conversion.grouping import label_groups
from adaptive_gnn.storage.conversion.intake import Stream
from adaptive_gnn.storage.conversion.spool import Spool
from adaptive_gnn.storage.conversion.workspace import Workspace


def _turned(ends: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return ends.reshape(-1, 2)[chosen, ::-1].ravel()


def with_reverses(
    space: Workspace, ends: Iterable[np.ndarray], implied: str, undirected: bool
) -> Iterable[np.ndarray]:
    """Adds the reverses that the format implies, or else for ``undirected`` the missing ones."""
    if implied == "all":  # each edge and then its reverse, as OGB's loader orders them
        return Stream(lambda: (piece.reshape(-1, 2)[:, [0, 1, 1, 0]].ravel() for piece in ends))
    if implied == "links":
        return Stream(lambda: chain(ends, (_turned(p, p[::2] != p[1::2]) for p in ends)))
    return Stream(partial(chain, ends, _missing(space, ends))) if undirected else ends


def _missing(space: Workspace, ends: Iterable[np.ndarray]) -> Spool:
    """The reverse of each edge whose reverse is not among them."""

    def reverse(pairs: np.ndarray) -> np.ndarray:
        return pairs >> 32 | (pairs & 0xFFFFFFFF) << 32

    def lacks_reverse(pairs: np.ndarray) -> np.ndarray:
        known, wanted = np.sort(pairs), reverse(pairs)
        return known.take(known.searchsorted(wanted), mode="clip") != wanted

    def either_way(pairs: np.ndarray) -> np.ndarray:
        return np.minimum(pairs, reverse(pairs))

    packed = (piece[::2].astype(np.int64) << 32 | piece[1::2] for piece in ends)
    lacking = label_groups(space, packed, either_way, lacks_reverse, "reversing edges")
    added = (_turned(piece, flags > 0) for piece, flags in zip(ends, lacking, strict=True))
    return space.spool().extend(piece.astype(np.int32) for piece in added)
