"""Runs the CPU's kernels for point clouds. Tensors on any other device are copied."""

from __future__ import annotations

import threading
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device.host.pool import run_ranges
from adaptive_gnn.geometry import clouds
from adaptive_gnn.geometry.clouds import Array, Clouds, as_array, offsets_of
from adaptive_gnn.geometry.host import greedy, ties, trees
from adaptive_gnn.geometry.work import Request
from adaptive_gnn.planning import policy
from adaptive_gnn.reporting import operator_calls

_QUERIES_PER_TASK, _ROOM_PER_QUERY = 2048, 64
_TASKS_PER_THREAD = 4
_MOST_DEPTH = 64
_PRUNING_ERRORS = 32
"""The roundings by which an extension's distance to a node of its tree may be off."""


def _array(tensor: Tensor) -> Array:
    """Numba compiles a kernel again for an array that differs in being writable."""
    array = as_array(tensor)
    array.flags.writeable = False
    return array


def _shares(count: int, at_least: int = 1) -> list[tuple[int, int]]:
    parts = max(min(count // at_least, _TASKS_PER_THREAD * torch.get_num_threads()), 1)
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def _untied(points: Array) -> Array:
    """A copy in which each point is moved by as many last bits as its place, only to be ordered.

    SciPy does not split among equal coordinates, but our nodes are exact halves, also on a lattice.
    """
    moved = points.astype(np.float64) / 2 + 1e-200  # so that none overflows, or is subnormal
    moved.view(np.int64)[:] += np.arange(len(points))[:, None]
    return moved


def _forest(points: Array, offsets: Array, firsts: Array) -> trees.Forest:
    """``offsets`` are those of the trees."""
    sizes, (count, dims) = np.diff(offsets), points.shape
    leaf, unsplit = policy.tree_sizes(dims)
    order, split = np.arange(count, dtype=np.int32), np.flatnonzero(sizes > unsplit)
    leaves = np.ones_like(sizes)
    if len(split):
        from scipy.spatial import KDTree

        def arrange(first: int, last: int) -> None:
            for tree in split[first:last]:
                begin, end = offsets[tree : tree + 2]
                order[begin:end] = KDTree(_untied(points[begin:end]), leaf).indices + begin

        run_ranges(arrange, _shares(len(split)))
        leaves[split] = 2 ** np.ceil(np.log2(sizes[split] / leaf))
    roots = offsets_of(2 * leaves)
    forest = trees.Forest(
        firsts,
        roots,
        np.empty((roots[-1], 3), np.int32),
        np.empty((roots[-1], 2, dims), points.dtype),
        order,
        np.empty(count * dims, points.dtype),
    )
    trees.plant(points, offsets, forest)
    return forest


def _edges(
    x: Clouds, y: Clouds, request: Request, offsets: tuple[Array, Array], tiers: Array | None
) -> Tensor | None:
    """None if a radius is too crowded to be searched without ``tiers``."""
    points, queries = _array(x.points), _array(y.points)
    largest, real = int(np.diff(offsets[0]).max()), points.dtype.type
    limit, (_, unsplit) = min(request.limit, largest), policy.tree_sizes(points.shape[1])
    if tiers is None:
        forest = _forest(points, offsets[0], np.arange(len(offsets[0])))
    else:
        forest = _forest(points, tiers, tiers.searchsorted(offsets[0]))
    is_same = x.points is y.points and np.array_equal(*offsets)
    turns = forest.order if is_same else np.arange(len(queries), dtype=np.int32)
    crowd = policy.crowd(limit, largest) if tiers is None else largest
    with np.errstate(over="ignore"):
        rules = trees.Rules(real(request.squared_radius or 0), limit, request.loops, crowd)
    find = trees.list_nearest if request.squared_radius is None else trees.list_within
    counts, crowded = np.empty(len(queries), np.int64), threading.Event()
    pieces: list[tuple[Array, Array]] = []

    def search(first: int, last: int) -> None:
        scratch = trees.Scratch(
            np.empty(unsplit, real),
            np.empty(limit, real),
            np.empty(2 * limit + unsplit, np.int32),
            np.empty(_MOST_DEPTH, np.int64),
            np.empty(_MOST_DEPTH, real),
        )
        left = turns[first:last]
        while len(left) and not crowded.is_set():
            found = np.empty(len(left) * min(limit, _ROOM_PER_QUERY) + 2 * limit, np.int32)
            done = find(forest, queries, offsets[1], left, rules, scratch, found, counts)
            if done < 0:
                crowded.set()
            pieces.append((left[:done], found))
            left = left[done:]

    run_ranges(search, _shares(len(queries), _QUERIES_PER_TASK))
    return None if crowded.is_set() else _listed(pieces, offsets_of(counts), request.query_row)


def _listed(pieces: list[tuple[Array, Array]], starts: Array, query_row: int) -> Tensor:
    edges = torch.empty((2, starts[-1]), dtype=torch.int64, device="cpu")
    rows = edges.numpy()[query_row], edges.numpy()[1 - query_row]

    def list_edges(first: int, last: int) -> None:
        for piece in pieces[first:last]:
            trees.list_edges(*piece, starts, *rows)

    run_ranges(list_edges, _shares(len(pieces)))
    return edges


def neighbours(x: Clouds, y: Clouds, request: Request) -> Tensor:
    x, y = (x.to("cpu"),) * 2 if x is y else (x.to("cpu"), y.to("cpu"))
    offsets, route = clouds.paired_offsets(x, y), "k-d tree"
    edges = _edges(x, y, request, offsets, None)
    if edges is None:
        route = "k-d tree in tiers"
        edges = _edges(x, y, request, offsets, clouds.tiers_of(offsets[0]))
    assert edges is not None
    operator_calls[request.name, route] += 1
    return edges


def without_runners_up(x: Tensor, y: Tensor, ranked: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The ``k`` nearest among ``k + 1``, and for each query whether two of those are about tied."""
    points, queries = (clouds.checked(t, None, False, "x", x.dtype).points for t in (x, y))
    count = ranked.shape[1] - int((ranked[0, k:] == ranked[0, :-k]).sum())
    edges, is_tied = ranked.new_empty(2, count), ranked.new_zeros(len(y), dtype=torch.bool)
    real = torch.finfo(x.dtype)
    slack = 1 + (points.shape[1] + _PRUNING_ERRORS) * real.eps, real.tiny
    if count:
        arrays = map(_array, (points, queries, ranked))
        ties.keep_first(*arrays, k, slack, edges.numpy(), is_tied.numpy())
    return edges, is_tied


def farthest(points: Tensor, tasks: Array, count: int) -> Tensor:
    values, picks = _array(points), torch.empty(count, dtype=torch.int64, device="cpu")

    def pick(first: int, last: int) -> None:
        largest = tasks[first:last, 1].max()
        columns = np.empty(largest * values.shape[1], values.dtype)
        sums, gaps = np.empty((2, largest), values.dtype)
        bits = gaps.view(f"i{gaps.itemsize}")
        greedy.pick_farthest(values, tasks[first:last], columns, sums, gaps, bits, picks.numpy())

    run_ranges(pick, _shares(len(tasks)))
    operator_calls["fps", "cpu"] += 1
    return picks


def matching(offsets: Tensor, others: Tensor, weights: Tensor, order: Tensor) -> Tensor:
    clusters = torch.full_like(order, -1, device="cpu")
    greedy.match_nodes(*map(_array, (offsets, others, weights, order)), clusters.numpy())
    operator_calls["graclus", "cpu"] += 1
    return clusters
