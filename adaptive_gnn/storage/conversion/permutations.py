"""Work on arrays with an int32 for each node, without the 64-bit copies that NumPy would make."""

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


def gather(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty(len(indices), values.dtype)
    for span in spans(len(indices)):
        result[span] = values.take(indices[span])
    return result


def totals(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros(int(labels.max()) + 1, weights.dtype)
    for span in spans(len(labels)):
        np.add.at(sums, labels[span], weights[span])
    return sums


def compact(labels: np.ndarray) -> np.ndarray:
    """The same groups, numbered from 0 without gaps."""
    numbers = np.zeros(len(labels), np.int32)
    for span in spans(len(labels)):
        numbers[labels[span]] = 1
    np.cumsum(numbers, out=numbers)
    numbers -= 1
    return gather(numbers, labels)
