"""Label propagation over a sample of each node's neighbours, streamed from disk.

A round moves each node to the cluster that most of its sampled neighbours are in, unless that
cluster is full. Only a label and a size for each node are in memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from adaptive_gnn.storage.conversion.grouping import scrambled
from adaptive_gnn.storage.conversion.permutations import totals
from adaptive_gnn.storage.conversion.sorting import Sorter, whole_keys
from adaptive_gnn.storage.conversion.spool import Spool
from adaptive_gnn.storage.conversion.workspace import STEP, Workspace

# Nodes of one piece move at once and blind to each other, so even a small graph is cut up.
_LEAST_PIECES = 32
_LEAST_VOTES = 1024
_SETTLED = 0.03
_LOW_HALF = 2**32 - 1
_ONE = np.int32(1)


def sample_neighbours(
    space: Workspace, ends: Iterable[np.ndarray], degrees: np.ndarray, most: int, distinct: bool
) -> Spool:
    """Pieces ``[node or neighbour, vote]``, sorted by node, with about ``most`` votes for each.

    ``degrees`` counts the edges at both ends. Their direction is ignored.
    """
    random, sampled = np.random.default_rng(0), space.spool()
    counts, total = np.zeros(len(degrees), np.int32), int(degrees.sum(dtype=np.int64))
    for piece in space.track(ends, "sampling neighbours", total):
        others = piece.reshape(-1, 2)[:, ::-1].ravel()
        drawn = random.random(len(piece), np.float32) * degrees.take(piece) < most
        kept = np.flatnonzero(drawn & (piece != others))
        votes = np.array([piece.take(kept), others.take(kept)], np.int32)
        np.add.at(counts, votes[0], _ONE)
        sampled.append(votes)
    total = int(counts.sum(dtype=np.int64))
    sorter = Sorter(space, counts, neighbour=np.int32)
    del counts
    for nodes, neighbours in space.track(
        sampled, "sorting the sample", total, lambda v: v.shape[1]
    ):
        sorter.add(key=nodes, neighbour=neighbours)
    sampled.close()
    step = min(max(total // _LEAST_PIECES, _LEAST_VOTES), STEP)
    cut = (piece[i : i + step] for piece in sorter for i in range(0, len(piece), step))
    pieces = space.track(whole_keys(cut), "sorting the sample", total)
    return space.spool().extend(_as_votes(pieces, distinct))


def _as_votes(pieces: Iterable[np.ndarray], distinct: bool) -> Iterator[np.ndarray]:
    for records in pieces:
        packed = records["key"].astype(np.int64) << 32 | records["neighbour"]
        if distinct:
            packed.sort()
            packed = packed[_starts(packed)]
        yield np.array([packed >> 32, packed & _LOW_HALF], np.int32)


def _starts(ordered: np.ndarray) -> np.ndarray:
    changes = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def propagate(
    space: Workspace, votes: Spool, labels: np.ndarray, weights: np.ndarray, full: int, rounds: int
) -> None:
    """Changes ``labels``. A cluster is full when the ``weights`` of its nodes add up to ``full``."""
    sizes = totals(labels, weights)
    for round in range(rounds):
        pieces = space.track(votes, f"clustering, round {round + 1}", len(votes), lambda _: 1)
        moved = sum(_move(*piece, labels, weights, sizes, full) for piece in pieces)
        if moved <= _SETTLED * len(labels):
            break


def _move(
    nodes: np.ndarray,
    neighbours: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    full: int,
) -> int:
    packed = nodes.astype(np.int64) << 32 | labels.take(neighbours)
    packed.sort()
    starts = _starts(packed)
    counts, packed = np.diff(starts, append=len(packed)), packed.take(starts)
    voters, offered = packed >> 32, packed & _LOW_HALF
    size = sizes.take(offered)
    counts *= (size + weights.take(voters) <= full) | (offered == labels.take(voters))
    # The most votes win, and then a fixed rank of the labels, so that ties do not swap for ever.
    scores = np.minimum(counts, 2**15) << 46 | scrambled(offered, 15) << 31 | offered
    firsts = _starts(voters)
    best, voters = np.maximum.reduceat(scores, firsts), voters.take(firsts)
    old, new = labels.take(voters), best & (2**31 - 1)
    moving = np.flatnonzero((best >> 46 > 0) & (new != old))
    voters, old, new = voters.take(moving), old.take(moving), new.take(moving)
    np.subtract.at(sizes, old, weights.take(voters))
    np.add.at(sizes, new, weights.take(voters))
    labels[voters] = new
    return len(moving)
