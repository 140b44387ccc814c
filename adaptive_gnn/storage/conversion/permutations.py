"""Work on arrays with an int32 for each node, without 64-bit copies.

Indexing widens its indices piece by piece, whereas ``take`` and ``argsort`` widen them all.
"""

from __future__ import annotations

import numpy as np

from adaptive_gnn.storage.conversion.sorting import keyed_positions
from adaptive_gnn.storage.conversion.workspace import spans


def stable_order(keys: np.ndarray) -> np.ndarray:
    packed = keyed_positions(keys)
    packed &= 2**32 - 1
    return packed.astype(np.int32)


def inverse(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    for span in spans(len(order)):
        ranks[order[span]] = np.arange(span.start, span.stop)
    return ranks


def totals(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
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
