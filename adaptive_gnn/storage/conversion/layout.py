"""Orders the nodes so that those sampled together share pages and blocks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from adaptive_gnn.storage.conversion.clustering import propagate, sample_neighbours
from adaptive_gnn.storage.conversion.intake import Stream
from adaptive_gnn.storage.conversion.sorting import keyed_positions
from adaptive_gnn.storage.conversion.spool import Spool
from adaptive_gnn.storage.conversion.workspace import Workspace, spans

# For each level: the most nodes in a cluster, the votes for each member, and the rounds.
_LEVELS = ((64, 16, 3), (1024, 32, 4), (16384, 64, 4), (16384, 128, 4))
_REFINE = 2
_TIER = 4


def order_by(keys: np.ndarray) -> np.ndarray:
    packed = keyed_positions(keys)
    packed &= 2**32 - 1
    return packed.astype(np.int32)


def inverse(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    for span in spans(len(order)):
        ranks[order[span]] = np.arange(span.start, span.stop)
    return ranks


def gather(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """``values[indices]``, without a 64-bit copy of the indices."""
    result = np.empty(len(indices), values.dtype)
    for span in spans(len(indices)):
        result[span] = values.take(indices[span])
    return result


def _compact(labels: np.ndarray) -> int:
    used = np.zeros(len(labels), np.int32)
    for span in spans(len(labels)):
        used[labels[span]] = 1
    np.cumsum(used, out=used)
    for span in spans(len(labels)):
        labels[span] = used.take(labels[span]) - 1
    return int(used[-1])


def _between(votes: Spool, labels: np.ndarray) -> Iterable[np.ndarray]:
    def pieces():
        for piece in votes:
            nodes, neighbours = labels.take(piece)
            apart = np.flatnonzero(nodes != neighbours)
            yield np.column_stack([nodes.take(apart), neighbours.take(apart)]).ravel()

    return Stream(pieces)


def choose_order(space, ends, in_degrees, out_degrees):
    count = len(in_degrees)
    weights, degrees = np.ones(count, np.int32), in_degrees + out_degrees
    parents, all_votes = [], []
    for full, most, rounds in _LEVELS:
        votes = sample_neighbours(space, ends, degrees, most, not parents)
        labels = np.arange(len(weights), dtype=np.int32)
        propagate(space, votes, labels, weights, full, rounds)
        n = _compact(labels)
        parents.append(labels)
        all_votes.append(votes)
        weights = np.bincount(labels, weights, n).astype(np.int32)
        ends = _between(votes, labels)
        degrees = np.zeros(n, np.int64)
        for piece in ends:
            np.add.at(degrees, piece, 1)
    ranks = top = np.arange(n, dtype=np.int32)
    for labels in parents[::-1]:
        ranks = inverse(order_by(gather(ranks, labels)))
        top = gather(top, labels)
    propagate(space, all_votes[0], top, np.ones(count, np.int32), 2 * full, _REFINE)
    order = inverse(ranks)
    if _TIER:
        tiers = np.floor(
            np.log(np.maximum(out_degrees / out_degrees.mean(), 1e-3)) / np.log(_TIER) + 0.5
        )
        order = order[np.argsort(-tiers[order], kind="stable")]
    return order[order_by(top[order])]
