"""Orders the nodes so that those sampled together share pages and blocks.

Nodes are clustered, then the clusters, and then those. A coarse cluster is one stretch of the
store. Within it, nodes of like out-degree come together, since that is how often a node is
sampled, and within those the finer clusters do.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from adaptive_gnn.storage.conversion import threads
from adaptive_gnn.storage.conversion.clustering import compact, propagate, sample_neighbours, totals
from adaptive_gnn.storage.conversion.intake import Stream, count_edges
from adaptive_gnn.storage.conversion.sorting import inverse, stable_order
from adaptive_gnn.storage.conversion.workspace import Spool, Workspace, spans


class _Level(NamedTuple):
    full: int  # the nodes in a cluster that takes no more
    votes: int  # for each member
    rounds: int


_LEVELS = (_Level(64, 16, 2), _Level(8192, 64, 5), _Level(8192, 128, 4))
# Lets single nodes leave a coarse cluster that an early choice dragged them into.
_LAST_FULL, _LAST_ROUNDS = 16384, 2
# Where out-degrees are parted, as multiples of the mean. A mesh's all fall in one tier.
_TIERS = (0.25, 0.6, 2, 4, 8, 16)


def choose_order(space: Workspace, ends: Iterable[np.ndarray], count: int) -> np.ndarray:
    """The user's id of each node, in stored order."""
    tiers, finest, levels = _cluster(space, ends, count)
    order = inverse(_nested_ranks(levels))
    order = order[stable_order(tiers[order])]
    del tiers
    coarse = _coarsest(levels)
    propagate(space, finest, coarse, np.ones(count, np.int32), _LAST_FULL, _LAST_ROUNDS)
    for spool in (finest, *levels):
        spool.close()
    coarse = coarse[order]
    return order[stable_order(coarse)]


def _cluster(
    space: Workspace, ends: Iterable[np.ndarray], count: int
) -> tuple[np.ndarray, Spool, list[Spool]]:
    """Each node's tier, the nodes' votes, and for each level the cluster of each member."""
    degrees, in_degrees = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for piece in space.track(ends, "counting degrees", None, count_edges):
        threads.together(
            partial(np.add.at, degrees, piece[::2], 1),
            partial(np.add.at, in_degrees, piece[1::2], 1),
        )
    bounds = np.array(_TIERS) * degrees.mean()
    tiers = np.empty(count, np.int8)
    for span in spans(count):
        tiers[span] = bounds.searchsorted(degrees[span])
    degrees += in_degrees
    del in_degrees
    weights, levels, samples = np.ones(count, np.int32), [], list[Spool]()
    for level in _LEVELS:
        if samples:
            degrees = np.zeros(len(weights), np.int64)
            for piece in ends:
                np.add.at(degrees, piece, 1)
        samples.append(sample_neighbours(space, ends, degrees, level.votes, distinct=not samples))
        del degrees
        labels = np.arange(len(weights), dtype=np.int32)
        propagate(space, samples[-1], labels, weights, level.full, level.rounds)
        labels = compact(labels)
        levels.append(space.spool().extend([labels]))
        weights, ends = totals(labels, weights), _between(samples[-1], labels)
    for sample in samples[1:]:
        sample.close()
    return tiers, samples[0], levels


def _between(votes: Spool, labels: np.ndarray) -> Stream:
    """The sampled edges that join two clusters, as edges of the clusters."""

    def pieces() -> Iterator[np.ndarray]:
        for piece in votes:
            nodes, neighbours = labels.take(piece)
            apart = np.flatnonzero(nodes != neighbours)
            yield np.column_stack([nodes.take(apart), neighbours.take(apart)]).ravel()

    return Stream(pieces)


def _coarsest(levels: list[Spool]) -> np.ndarray:
    (clusters,) = levels[-1]
    for (labels,) in reversed(levels[:-1]):
        clusters = clusters[labels]
    return clusters


def _nested_ranks(levels: list[Spool]) -> np.ndarray:
    """Positions at which the members of every cluster, at every level, are adjacent."""
    ranks = None
    for (labels,) in reversed(levels):
        ranks = inverse(stable_order(labels if ranks is None else ranks[labels]))
    assert ranks is not None
    return ranks
