"""Searches k-d trees whose points SciPy has arranged.

SciPy's own queries break ties in no set order, cannot stop at a cap, and take quadratic time among
repeated points. Here each node knows its lowest id, which settles all three as on a GPU.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaptive_gnn.geometry.clouds import Array
from adaptive_gnn.geometry.host.distances import fill_block, measure
from adaptive_gnn.geometry.work import LOOPS
from adaptive_gnn.sampling.host.jit import helper, kernel

_SKIPPED, _DROPPED = LOOPS.index("skipped"), LOOPS.index("dropped")
_NO_ID = 2**31 - 1
_BEGIN, _END, _LOWEST = range(3)
_FEW = 256


class Forest(NamedTuple):
    """A complete binary tree for each cloud or tier. Node ``n`` has ``2n`` and ``2n + 1``."""

    firsts: Array
    """Each cloud's first tree."""
    roots: Array
    """Where each tree's node 0 would be."""
    nodes: Array
    """The places in ``order`` at which each begins and ends, and its lowest id."""
    boxes: Array
    order: Array
    blocks: Array
    """The coordinates, leaf by leaf."""


class Rules(NamedTuple):
    squared_radius: Any
    limit: int
    loops: int
    crowd: int
    """A search gives up on a radius in which it meets more points."""


class Scratch(NamedTuple):
    sums: Array
    distances: Array
    ids: Array
    pending: Array
    bounds: Array
    """The least distance to each pending node."""


@kernel
def plant(points: Array, offsets: Array, forest: Forest) -> None:
    dims = points.shape[1]
    for tree in range(len(offsets) - 1):
        root, end = forest.roots[tree], forest.roots[tree + 1]
        nodes, boxes, leaves = forest.nodes[root:], forest.boxes[root:], (end - root) // 2
        nodes[1, _BEGIN], nodes[1, _END] = offsets[tree], offsets[tree + 1]
        for n in range(1, leaves):
            nodes[2 * n, _BEGIN], nodes[2 * n + 1, _END] = nodes[n, _BEGIN], nodes[n, _END]
            middle = (nodes[n, _BEGIN] + nodes[n, _END]) // 2
            nodes[2 * n, _END] = nodes[2 * n + 1, _BEGIN] = middle
        for n in range(leaves, 2 * leaves):
            begin, size, lowest = nodes[n, _BEGIN], nodes[n, _END] - nodes[n, _BEGIN], _NO_ID
            for axis in range(dims):
                boxes[n, 0, axis], boxes[n, 1, axis] = np.inf, -np.inf
            for i in range(size):
                point = points[forest.order[begin + i]]
                fill_block(forest.blocks[begin * dims :], size, i, point)
                lowest = min(lowest, forest.order[begin + i])
                for axis in range(dims):
                    boxes[n, 0, axis] = min(boxes[n, 0, axis], point[axis])
                    boxes[n, 1, axis] = max(boxes[n, 1, axis], point[axis])
            nodes[n, _LOWEST] = lowest
        for n in range(leaves - 1, 0, -1):
            nodes[n, _LOWEST] = min(nodes[2 * n, _LOWEST], nodes[2 * n + 1, _LOWEST])
            for axis in range(dims):
                boxes[n, 0, axis] = min(boxes[2 * n, 0, axis], boxes[2 * n + 1, 0, axis])
                boxes[n, 1, axis] = max(boxes[2 * n, 1, axis], boxes[2 * n + 1, 1, axis])


@helper
def _bound(box: Array, point: Array) -> Any:
    """Summed as a point's distance is, and so never above that of a point inside."""
    total = point[0] - point[0]
    for axis in range(len(point)):
        gap = min(max(point[axis], box[0, axis]), box[1, axis]) - point[axis]
        total += gap * gap
    return total


@helper
def _sift(ids: Array, place: int, size: int) -> None:
    own = ids[place]
    while 2 * place + 1 < size:
        left = 2 * place + 1
        child = left + (ids[min(left + 1, size - 1)] > ids[left])
        if ids[child] < own:
            break
        ids[place], place = ids[child], child
    ids[place] = own


@helper
def _count_below(ids: Array, count: int, bound: int) -> int:
    below, narrow = np.int32(0), np.int32(bound)
    for i in range(count):
        below = np.int32(below + (ids[i] < narrow))
    return int(below)


@helper
def _keep_lowest(ids: Array, count: int, limit: int, bound: int) -> int:
    """Of distinct ids below ``bound``. Returns a number between those that stay and the others."""
    low = 0
    while low < bound:
        middle = (low + bound) // 2
        below = _count_below(ids, count, middle)
        low = middle + 1 if below <= limit else low
        bound = middle if below >= limit else bound
    kept = 0
    for i in range(count):
        ids[kept] = ids[i]
        kept += ids[i] < bound
    return bound


@helper
def _sort(ids: Array, count: int, ordered: Array) -> None:
    """Distinct ids. A few are ranked by counting, without branches; many go through a heap."""
    if count <= _FEW:
        for i in range(count):
            ordered[_count_below(ids, count, ids[i])] = ids[i]
        return
    for place in range(count // 2 - 1, -1, -1):
        _sift(ids, place, count)
    for size in range(count - 1, -1, -1):
        ordered[size], ids[0] = ids[0], ids[size]
        _sift(ids, 0, size)


@helper
def _within(
    forest: Forest, cloud: int, point: Array, own: int, rules: Rules, scratch: Scratch, found: Array
) -> int:
    """Lists the lowest ids in the radius but ``own``, and counts them. -1 for a crowd."""
    sums, _, ids, pending, _ = scratch
    limit, reach, beyond, count, met = rules.limit, rules.squared_radius, _NO_ID, 0, 0
    for tree in range(forest.firsts[cloud], forest.firsts[cloud + 1]):
        root = forest.roots[tree]
        nodes, boxes = forest.nodes[root:], forest.boxes[root:]
        leaves = (forest.roots[tree + 1] - root) // 2
        pending[0], depth = 1, int(count < limit)
        while depth:
            depth -= 1
            n = pending[depth]
            if nodes[n, _LOWEST] >= beyond:
                continue
            if n < leaves:
                later = 2 * n + (nodes[2 * n, _LOWEST] < nodes[2 * n + 1, _LOWEST])
                for child in (later, later ^ 1):
                    pending[depth] = child
                    depth += _bound(boxes[child], point) < reach
                continue
            begin, size = nodes[n, _BEGIN], nodes[n, _END] - nodes[n, _BEGIN]
            members = forest.order[begin:]
            measure(forest.blocks[begin * len(point) :], size, point, sums)
            for i in range(size):
                ids[count] = members[i]
                met += sums[i] < reach
                count += (sums[i] < reach) & (members[i] < beyond) & (members[i] != own)
            if met > rules.crowd:
                return -1
            if count >= 2 * limit:
                count, beyond = limit, _keep_lowest(ids, count, limit, beyond)
    if count > limit:
        _keep_lowest(ids, count, limit, beyond)
    _sort(ids, min(count, limit), found)
    return min(count, limit)


@helper
def _nearest(
    forest: Forest, cloud: int, point: Array, own: int, rules: Rules, scratch: Scratch, found: Array
) -> int:
    """Lists the nearest points but ``own``, and counts them."""
    sums, distances, _, pending, bounds = scratch
    root, limit = forest.roots[cloud], rules.limit
    nodes, boxes = forest.nodes[root:], forest.boxes[root:]
    leaves = (forest.roots[cloud + 1] - root) // 2
    distances[limit - 1], found[limit - 1] = np.inf, _NO_ID
    reach, last = distances[limit - 1], found[limit - 1]
    pending[0], bounds[0], depth, count = 1, 0, 1, 0
    while depth:
        depth -= 1
        n = pending[depth]
        if bounds[depth] > reach or (bounds[depth] == reach and nodes[n, _LOWEST] > last):
            continue
        if n < leaves:
            left, right = _bound(boxes[2 * n], point), _bound(boxes[2 * n + 1], point)
            is_lower = nodes[2 * n, _LOWEST] < nodes[2 * n + 1, _LOWEST]
            goes_left = (left < right) | ((left == right) & is_lower)
            pending[depth + goes_left], bounds[depth + goes_left] = 2 * n, left
            pending[depth + 1 - goes_left], bounds[depth + 1 - goes_left] = 2 * n + 1, right
            depth += 2
            continue
        begin, size = nodes[n, _BEGIN], nodes[n, _END] - nodes[n, _BEGIN]
        members = forest.order[begin:]
        measure(forest.blocks[begin * len(point) :], size, point, sums)
        for i in range(size):
            distance, number = sums[i], members[i]
            if distance > reach or (distance == reach and number > last) or number == own:
                continue
            count = min(count + 1, limit)
            # Unsigned, so that Numba does not look for a negative index.
            place, one = np.uint64(count - 1), np.uint64(1)
            while place and (
                distance < distances[place - one]
                or (distance == distances[place - one] and number < found[place - one])
            ):
                distances[place], found[place] = distances[place - one], found[place - one]
                place -= one
            distances[place], found[place] = distance, number
            reach, last = distances[limit - 1], found[limit - 1]
    return count


def _lister(search_one: Any) -> Any:
    def list_neighbours(
        forest: Forest,
        queries: Array,
        offsets: Array,
        turns: Array,
        rules: Rules,
        scratch: Scratch,
        found: Array,
        counts: Array,
    ) -> int:
        """Of the queries in ``turns``, while there is room. Returns how many; -1 for a crowd."""
        cloud, used = 0, 0
        for turn, query in enumerate(turns):
            if used + rules.limit > len(found):
                return turn
            while query >= offsets[cloud + 1]:
                cloud += 1
            own, start = query if rules.loops == _SKIPPED else -1, used
            count = search_one(forest, cloud, queries[query], own, rules, scratch, found[used:])
            if count < 0:
                return -1
            for i in range(start, start + count):
                found[used] = found[i]
                used += rules.loops != _DROPPED or found[i] != query
            counts[query] = used - start
        return len(turns)

    list_neighbours.__qualname__ += search_one.__name__  # it names the file in the cache
    return kernel(list_neighbours)


list_within, list_nearest = _lister(_within), _lister(_nearest)


@kernel
def list_edges(turns: Array, found: Array, starts: Array, queries: Array, others: Array) -> None:
    used = 0
    for query in turns:
        for edge in range(starts[query], starts[query + 1]):
            queries[edge], others[edge] = query, found[used]
            used += 1
