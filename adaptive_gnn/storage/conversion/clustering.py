"""Label propagation over a sample of each node's neighbours, streamed from disk.

A round moves each node to the cluster that most of its sampled neighbours are in, unless that
cluster is full. Only a label and a size for each node are in memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from adaptive_gnn.storage.conversion import threads
from adaptive_gnn.storage.conversion.sorting import Sorter, whole_keys
from adaptive_gnn.storage.conversion.workspace import STEP, Spool, Workspace, spans
from adaptive_gnn.storage.format.integers import scrambled

# Nodes of one piece move at once and blind to each other, so even a small graph is cut up.
_LEAST_PIECES = 64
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
    sampled, counts = space.spool(), np.zeros(len(degrees), np.int32)
    # A vote is kept once in 2 ** halvings times. A byte for each node misses the cache less.
    halvings = np.empty(len(degrees), np.uint8)
    for span in spans(len(degrees)):
        halvings[span] = np.log2(np.maximum(degrees[span] / most, 1)).round()

    def draw(numbered: tuple[int, np.ndarray]) -> np.ndarray:
        number, piece = numbered
        bits = np.random.default_rng(number).integers(2**32, size=len(piece), dtype=np.uint32)
        kept = np.flatnonzero(bits <= np.uint32(2**32 - 1) >> np.minimum(halvings.take(piece), 31))
        votes = np.array([piece.take(kept), piece.take(kept ^ 1)], np.int32)
        return votes.compress(votes[0] != votes[1], axis=1)

    pieces = space.track(ends, "sampling neighbours", int(degrees.sum()))
    for votes in threads.mapped(draw, enumerate(pieces)):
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
    result = space.spool()
    pieces = space.track(whole_keys(cut), "grouping the sample", total)
    threads.feed(lambda records: result.append(_as_votes(records, distinct)), pieces)
    return result


def _as_votes(records: np.ndarray, distinct: bool) -> np.ndarray:
    packed = records["key"].astype(np.int64) << 32 | records["neighbour"]
    if distinct:
        packed.sort()
        packed = packed.take(_starts(packed))
    return np.array([packed >> 32, packed & _LOW_HALF], np.int32)


def _starts(ordered: np.ndarray) -> np.ndarray:
    changes = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def totals(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum of the weights for each label."""
    sums = np.zeros(int(labels.max()) + 1, weights.dtype)
    np.add.at(sums, labels, weights)
    return sums


def compact(labels: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 without gaps."""
    numbers = np.zeros(len(labels), np.int32)
    numbers[labels] = 1
    np.cumsum(numbers, out=numbers)
    numbers -= 1
    return numbers[labels]


def propagate(
    space: Workspace, votes: Spool, labels: np.ndarray, weights: np.ndarray, full: int, rounds: int
) -> None:
    """Changes ``labels``. A cluster takes no more once its ``weights`` add up to ``full``."""
    sizes = totals(labels, weights)
    for round in range(rounds):
        pieces = space.track(votes, f"clustering, round {round + 1}", len(votes), lambda _: 1)
        moved = 0
        for nodes, new in threads.mapped(partial(_moves, labels, weights, sizes, full), pieces):
            np.subtract.at(sizes, labels.take(nodes), weights.take(nodes))
            np.add.at(sizes, new, weights.take(nodes))
            labels[nodes] = new
            moved += len(nodes)
        if moved <= _SETTLED * len(labels):
            break


def _moves(
    labels: np.ndarray, weights: np.ndarray, sizes: np.ndarray, full: int, votes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that change their cluster, and where they go."""
    nodes, neighbours = votes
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
    new = best & (2**31 - 1)
    moving = (best >> 46 > 0) & (new != labels.take(voters))
    return voters[moving], new[moving]
