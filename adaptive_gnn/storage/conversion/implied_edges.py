"""Turns the edges that an input lists into those that it means: less removals, plus reverses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from adaptive_gnn.storage.conversion.grouping import label_groups
from adaptive_gnn.storage.conversion.intake import Stream
from adaptive_gnn.storage.conversion.workspace import Spool, Workspace

# Big-endian and never negative, so that events sort as bytes: by edge, then by time, then by row.
_EVENT = np.dtype([("edge", ">u8"), ("time", ">u8"), ("row", ">u8"), ("adds", "u1")])


def _sortable(times: np.ndarray) -> np.ndarray:
    bits = (times + 0.0).view(np.uint64)
    return np.where(times < 0, ~bits, bits | np.uint64(1 << 63))


def remaining(
    space: Workspace, ends: Iterable[np.ndarray], changes: Iterable[np.ndarray], symmetric: bool
) -> Spool:
    """The rows that add an edge and are the last in time to mention it, in the input's order."""

    def events() -> Iterator[np.ndarray]:
        done = 0
        for piece, change in zip(ends, changes, strict=True):
            pairs = piece.reshape(-1, 2).astype(np.int64)
            src, dst = (np.sort(pairs) if symmetric else pairs).T
            batch = np.empty(len(pairs), _EVENT)
            batch["edge"], batch["row"] = src << 32 | dst, np.arange(done, done + len(pairs))
            batch["adds"], batch["time"] = change[:, 0] > 0, _sortable(change[:, 1])
            done += len(pairs)
            yield batch.view(f"S{_EVENT.itemsize}")

    def edge_of(packed: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(packed).view(_EVENT)["edge"]

    def remains(packed: np.ndarray) -> np.ndarray:
        order = packed.argsort()
        history, flags = packed[order].view(_EVENT), np.empty(len(packed), bool)
        is_last = np.append(history["edge"][1:] != history["edge"][:-1], True)
        flags[order] = is_last & (history["adds"] > 0)
        return flags

    return only(space, ends, label_groups(space, events(), edge_of, remains, "removing edges"))


def only(space: Workspace, ends: Iterable[np.ndarray], chosen: Iterable[np.ndarray]) -> Spool:
    kept = (piece[np.repeat(flags > 0, 2)] for piece, flags in zip(ends, chosen, strict=True))
    return space.spool().extend(filter(len, kept))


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
