"""One hop of one mini-batch: the twin of pick_edges.cu and lay_out_picks.cu."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from adaptive_gnn.sampling.host.draws import (
    FLOYD,
    RESERVOIR,
    Array,
    Bias,
    Lists,
    Row,
    draw_one,
    find_row,
    propose,
    weight_at,
)
from adaptive_gnn.sampling.host.jit import helper, kernel
from adaptive_gnn.sampling.host.philox import Random, below, random_bits, wide_unit

_NEVER = 1e300


class Frontier(NamedTuple):
    nodes: Array
    fanouts: Array
    window_begin: Array
    window_end: Array
    seeds: Array
    places: Array
    fanout: int
    replace: bool


@helper
def _find_entry(offsets: Array, positives: Array, frontier: Frontier, i: int) -> tuple[Any, ...]:
    """The row, the number of picks, and whether those are all that there are."""
    node, begin, degree = find_row(offsets, frontier.nodes[i])
    if len(frontier.window_begin):
        end = begin + degree
        begin = min(max(begin, frontier.window_begin[i]), end)
        degree = max(min(end, frontier.window_end[i]), begin) - begin
    fanout = frontier.fanouts[i] if len(frontier.fanouts) else frontier.fanout
    available = positives[node] if degree > 0 and len(positives) > 0 else degree
    takes_all = fanout < 0 or available == 0 or (not frontier.replace and fanout >= available)
    return (node, begin, degree), available if takes_all else fanout, takes_all


@helper
def _holds(values: Array, count: int, value: int) -> bool:
    found = False
    for i in range(count):
        found |= values[i] == value
    return found


@helper
def draw_uniform(begin: int, degree: int, random: Random, out: Array) -> None:
    """Fills ``out`` with distinct positions, by Floyd's algorithm."""
    spare = degree - len(out)
    for j in range(len(out)):
        position = begin + below(random_bits(random, j, 0)[0], spare + j + 1)
        out[j] = begin + spare + j if _holds(out, j, position) else position


@helper
def _race(lists: Lists, row: Row, random: Random, taken: int, out: Array, keys: Array) -> None:
    _, begin, degree = row
    slots, filled, worst, limit = len(out) - taken, 0, 0, _NEVER
    for i in range(degree):
        weight = weight_at(lists, begin + i)
        if weight <= 0:
            continue
        variate = wide_unit(random_bits(random, i, 1)[0])
        if len(lists.wide_weights):
            key = math.log(-math.log1p(-variate)) - math.log(weight)
        else:
            key = _NEVER if variate >= limit * weight else -math.log1p(-variate) / weight
        if key >= limit or _holds(out, taken, begin + i):
            continue
        slot = filled if filled < slots else worst
        keys[slot], out[taken + slot] = key, begin + i
        filled += 1
        if filled >= slots:
            worst = 0
            for j in range(slots):
                if keys[j] > keys[worst]:
                    worst = j
            limit = keys[worst]


@helper
def _draw_distinct(lists: Lists, row: Row, random: Random, out: Array) -> int:
    taken = 0
    for draw in range(len(out) + row[2] // 2):
        wide, coin, _ = random_bits(random, draw, 0)
        position = propose(lists, row, wide, coin)
        if position >= 0 and not _holds(out, taken, position):
            out[taken] = position
            taken += 1
            if taken == len(out):
                break
    return taken


@kernel
def count_picks(offsets: Array, positives: Array, frontier: Frontier, counts: Array) -> None:
    for i in range(len(frontier.nodes)):
        counts[i] = _find_entry(offsets, positives, frontier, i)[1]


@kernel
def pick_edges(
    lists: Lists,
    frontier: Frontier,
    key: tuple[int, int, int],
    starts: Array,
    edges: tuple[Array, Array, Array],
    scratch: Array,
    first_owner: int,
    first: int,
    last: int,
) -> None:
    """Draws the edges of entries ``first`` to ``last``. ``edges`` starts at those of entry 0."""
    neighbours, owners, edge_ids = edges
    unbiased = Bias(lists.neighbours, 1.0, 1.0, 1.0, False)
    for i in range(first, last):
        row, count, takes_all = _find_entry(lists.offsets, lists.positives, frontier, i)
        if count == 0:
            continue
        _, begin, degree = row
        at, random = starts[i] - starts[0], (key[0], key[1], key[2], i)
        if len(frontier.seeds):
            random = (frontier.seeds[i], key[1], key[2], frontier.places[i])
        out = edge_ids[at : at + count]
        for j in range(count):
            owners[at + j] = first_owner + i
        if takes_all:
            taken = 0
            for position in range(begin, begin + degree):
                if lists.algorithm == FLOYD or weight_at(lists, position) > 0:
                    out[taken] = position
                    taken += 1
        elif frontier.replace:
            for j in range(count):
                out[j] = draw_one(lists, row, random, j, unbiased, -1)
        elif lists.algorithm == FLOYD:
            draw_uniform(begin, degree, random, out)
        else:
            taken = 0 if lists.algorithm == RESERVOIR else _draw_distinct(lists, row, random, out)
            if taken < count:
                _race(lists, row, random, taken, out, scratch[starts[i] :])

    # In a loop of their own, many of these cache misses overlap.
    for at in range(starts[first] - starts[0], starts[last] - starts[0]):
        position = edge_ids[at]
        neighbours[at] = lists.neighbours[position]
        if len(lists.edge_ids):
            edge_ids[at] = lists.edge_ids[position]
