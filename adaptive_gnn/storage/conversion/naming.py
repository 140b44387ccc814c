"""Numbers sparse integer ids in ascending order, and names in order of appearance."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import xxhash

from adaptive_gnn.storage.conversion.grouping import label_groups
from adaptive_gnn.storage.conversion.workspace import Spool, Workspace, spans
from adaptive_gnn.storage.readers.sources import Ids


def _texts(ids: Ids) -> list[bytes]:
    return ids.split(b"\0") if isinstance(ids, bytes) else [b"%d" % id for id in ids.tolist()]


def _digests(ids: Ids) -> np.ndarray:
    """A hash of each name. Two of a billion share its 128 bits with a chance of about 10⁻²¹."""
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, _texts(ids))), "S16")


def number_names(
    space: Workspace, streams: Sequence[Iterable[Ids]], as_text: bool
) -> tuple[int, Spool, list[Spool]]:
    """The number of nodes, their names, and each stream with numbers in place of names."""
    distinct, count = space.spool(), 0

    def provisional(values: np.ndarray) -> np.ndarray:
        nonlocal count
        unique, inverse = np.unique(values, return_inverse=True)
        if not as_text:
            distinct.append(unique)
        count += len(unique)
        return inverse + (count - len(unique))

    pieces = map(_digests if as_text else np.asarray, chain(*streams))
    first_word = lambda values: values.view(np.int64)[:: values.itemsize // 8]  # noqa: E731
    labels = label_groups(space, pieces, first_word, provisional, "naming nodes")
    space.require(count)
    names = space.spool()
    final = np.full(count, -1, np.int32) if as_text else _ascending(distinct, count, names)
    distinct.close()
    known = 0

    def numbered(stream: Iterable[Ids]) -> Iterator[np.ndarray]:
        nonlocal known
        for ids in stream:
            numbers = next(labels)
            if as_text and len(new := np.flatnonzero(final[numbers] < 0)):
                firsts = np.sort(new[np.unique(numbers[new], return_index=True)[1]])
                final[numbers[firsts]] = np.arange(known, known + len(firsts))
                known += len(firsts)
                names.append(b"\0".join(map(_texts(ids).__getitem__, firsts.tolist())))
            yield final[numbers]

    spools = [space.spool().extend(space.track(numbered(s), "numbering", None)) for s in streams]
    next(labels, None)  # lets its files go
    return count, names, spools


def _ascending(distinct: Spool, count: int, names: Spool) -> np.ndarray:
    values, done = np.empty(count, np.int64), 0
    for piece in distinct:
        values[done : done + len(piece)] = piece
        done += len(piece)
    order, final = values.argsort(), np.empty(count, np.int32)
    for span in spans(count):
        final[order[span]] = np.arange(span.start, span.stop)
        names.append(values[order[span]])
    return final
