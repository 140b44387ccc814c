"""One draw from a neighbour list, by each algorithm: the twin of neighbour_lists.cuh."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaptive_gnn.sampling.host.jit import helper
from adaptive_gnn.sampling.host.philox import Random, below, random_bits, unit, wide_unit

Array = np.ndarray[Any, Any]
Row = tuple[int, int, int]
"""A node, and the first position and the number of its edges."""

ALGORITHMS = ("floyd", "alias", "inverse", "rejection", "reservoir")
FLOYD, ALIAS, INVERSE, REJECTION, RESERVOIR = range(5)
MAX_ATTEMPTS, FATE_ATTEMPT, STREAM_ATTEMPT = 0x4000, 0x7FFF, 0x8000
NO_EDGE, REJECTED = -1, -2


class Lists(NamedTuple):
    """Neighbour lists and their weight tables, with empty arrays for CUDA's null pointers."""

    offsets: Array
    neighbours: Array
    edge_ids: Array
    weights: Array
    wide_weights: Array
    """Takes the place of ``weights`` if they are float64, which saves compiling twice."""
    positives: Array
    peaks: Array
    tickets: Array
    buckets: Array
    algorithm: int


@helper
def find_row(offsets: Array, node: int) -> tuple[Any, Any, Any]:
    if node < 0 or node >= len(offsets) - 1:
        return 0, 0, 0
    return np.int64(node), np.int64(offsets[node]), np.int64(offsets[node + 1] - offsets[node])


@helper
def weight_at(lists: Lists, position: int) -> Any:
    return lists.wide_weights[position] if len(lists.wide_weights) else lists.weights[position]


@helper
def propose(lists: Lists, row: Row, wide: Any, coin: int) -> int:
    """One try in a row that is not empty: a position, ``NO_EDGE`` or ``REJECTED``."""
    node, begin, degree = row
    position: int = begin + below(wide, degree)
    if lists.algorithm == ALIAS:
        if coin >> 1 >= lists.buckets[position, 0]:
            alias = lists.buckets[position, 1]
            return NO_EDGE if alias < 0 else begin + alias
    elif lists.algorithm == INVERSE:
        sums, low, high = lists.tickets, begin, begin + degree
        total = np.int64(sums[high] - sums[begin])
        if total == 0:
            return NO_EDGE
        target = below(wide, total)
        while low < high:
            middle = (low + high) >> 1
            if np.int64(sums[middle + 1] - sums[begin]) > target:
                high = middle
            else:
                low = middle + 1
        return low
    elif lists.algorithm == REJECTION:
        if lists.peaks[node] == 0:
            return NO_EDGE
        if unit(coin) >= weight_at(lists, position) / lists.peaks[node]:
            return REJECTED
    return position


@helper
def count_attempts(lists: Lists, degree: int) -> int:
    return 0 if lists.algorithm == RESERVOIR else min(degree + 4, MAX_ATTEMPTS)


class Bias(NamedTuple):
    """node2vec's factors, scaled so that the largest is 1."""

    sorted: Array
    back: float
    near: float
    far: float
    reverse_test: bool


@helper
def _linked(offsets: Array, bias: Bias, previous: int, node: int) -> bool:
    _, low, degree = find_row(offsets, node if bias.reverse_test else previous)
    wanted, high = previous if bias.reverse_test else node, low + degree
    while low < high:
        middle = (low + high) >> 1
        if bias.sorted[middle] == wanted:
            return True
        if bias.sorted[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return False


@helper
def _factor(offsets: Array, bias: Bias, previous: int, node: int, height: float) -> float:
    """node2vec's factor for a step. Where ``height`` lies beyond near and far, either serves."""
    if node == previous:
        return bias.back
    if height > 0 and (height < bias.near) == (height < bias.far):
        return bias.near
    return bias.near if _linked(offsets, bias, previous, node) else bias.far


@helper
def draw_one(lists: Lists, row: Row, random: Random, draw: int, bias: Bias, previous: int) -> int:
    """A position or ``NO_EDGE``. The bias applies unless ``previous`` is negative."""
    node, begin, degree = row
    if degree == 0:
        return NO_EDGE
    for attempt in range(count_attempts(lists, degree)):
        wide, coin, spare = random_bits(random, draw, attempt)
        position: int = propose(lists, row, wide, coin)
        if position == REJECTED:
            continue
        if position == NO_EDGE or previous < 0:
            return position
        height = unit(spare)
        if height < _factor(lists.offsets, bias, previous, lists.neighbours[position], height):
            return position

    peak = 1.0 if lists.algorithm == FLOYD else lists.peaks[node]
    if peak == 0:
        return NO_EDGE
    kept, total, next_total, attempt = begin, 0.0, 0.0, STREAM_ATTEMPT
    for position in range(begin, begin + degree):
        weight = 1.0 if lists.algorithm == FLOYD else weight_at(lists, position) / peak
        if previous >= 0:
            weight *= _factor(lists.offsets, bias, previous, lists.neighbours[position], 0.0)
        total += weight
        if total > next_total:
            kept, next_total = position, total / wide_unit(random_bits(random, draw, attempt)[0])
            attempt += 1
    return kept
