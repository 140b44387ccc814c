"""The first pass over the inputs. It counts, and keeps what would be dear to parse again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adaptive_gnn.storage.conversion.workspace import Spool, Workspace
from adaptive_gnn.storage.readers.sources import Edges, Ids, Rows


class Stream:
    """Pieces that are made anew for each pass."""

    def __init__(self, make: Callable[[], Iterable[Any]]) -> None:
        self._make = make

    def __iter__(self) -> Iterator[Any]:
        return iter(self._make())


def count_ids(ids: Ids) -> int:
    return ids.count(0) + 1 if isinstance(ids, bytes) else len(ids)


def count_edges(ends: Ids) -> int:
    return count_ids(ends) // 2


@dataclass
class SeenIds:
    pieces: Iterable[Any] = ()
    count: int = 0
    has_text: bool = False
    # The extreme integers, each with its position.
    low: tuple[float, int] = (math.inf, 0)
    high: tuple[float, int] = (-1, 0)

    def see(self, ids: Ids) -> Ids:
        if isinstance(ids, bytes):
            self.has_text = True
        else:
            low, high = int(ids.argmin()), int(ids.argmax())
            self.low = min(self.low, (int(ids[low]), self.count + low))
            if ids[high] > self.high[0]:
                self.high = int(ids[high]), self.count + high
        self.count += count_ids(ids)
        return ids


@dataclass
class SeenRows:
    source: Rows
    values: Iterable[np.ndarray]
    dtype: np.dtype
    count: int
    keys: SeenIds = field(default_factory=SeenIds)
    places: Iterable[np.ndarray] = ()
    blanks: Iterable[np.ndarray] = ()  # a mask for each piece, where labels may be lacking


def take_edges(space: Workspace, edges: Edges) -> SeenIds:
    seen = SeenIds()
    pieces = space.track(edges.pieces(), "reading edges", edges.count, count_edges)
    if edges.is_array:
        seen.pieces = Stream(edges.pieces)
        for ids in pieces:
            seen.see(ids)
    else:
        seen.pieces = space.spool().extend(map(seen.see, pieces))
    return seen


def take_rows(space: Workspace, rows: Rows, role: str) -> SeenRows:
    if rows.count is not None and not rows.keyed and not rows.may_lack:
        stream = Stream(lambda: (piece.values for piece in rows.pieces()))
        return SeenRows(rows, stream, rows.dtype, rows.count)
    values, keys, places, blanks = (space.spool() for _ in range(4))
    seen = SeenRows(rows, values, rows.dtype, 0, SeenIds(keys), places, blanks)
    for piece in space.track(rows.pieces(), f"reading {role}", rows.count, lambda p: len(p.values)):
        values.append(piece.values)
        seen.count += len(piece.values)
        if rows.may_lack:
            blanks.append(
                np.zeros(piece.values.shape, bool) if piece.blank is None else piece.blank
            )
        if piece.values.dtype.kind == "f":
            seen.dtype = piece.values.dtype
        if piece.keys is not None and piece.places is not None:
            keys.append(seen.keys.see(piece.keys))
            places.append(piece.places)
    return seen


def discard(pieces: Iterable[Any]) -> None:
    """Frees the disk space of pieces that were spooled."""
    if isinstance(pieces, Spool):
        pieces.close()
