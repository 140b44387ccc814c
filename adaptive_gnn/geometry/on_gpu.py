"""Launches the CUDA kernels for point clouds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.device.launcher import address_of, addresses_of
from adaptive_gnn.geometry.clouds import Array, Clouds, paired_offsets, tiers_of
from adaptive_gnn.geometry.work import Request
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.planning import policy
from adaptive_gnn.reporting import operator_calls
from cupy_kernels import search as kernels
from cupy_kernels.schedule import BLOCK_THREADS

_WARP = 32
_ROUNDS_PER_WAIT = 4

Search = Callable[[list[int]], None]
"""Launches a search. It gets the fields of ``Search`` in ``search.cuh``."""


def _launch(name: str, like: Tensor, threads: int, words: list[int], *settings: Any) -> None:
    kernel = launcher.load(kernels.search_source, like.get_device(), name, *settings)
    launcher.launch(kernel, -(-threads // BLOCK_THREADS), words)


def _words_of(clouds: Clouds) -> list[int]:
    count, division = clouds.points.shape[0], clouds.division
    return [0, 0, count] if division is None else [division.data_ptr(), division.shape[0], count]


def _in_tiles(x: Clouds, y: Clouds, request: Request, largest_cloud: int) -> Search:
    points, by_radius = x.points, request.squared_radius is not None
    dims, slots = points.shape[1], 1 if by_radius else kernels.slots_for(request.limit)
    threads = -(-y.points.shape[0] // kernels.TILE_QUERIES) * BLOCK_THREADS
    settings = points.dtype, kernels.tile_axes(dims), by_radius, slots
    return lambda words: _launch(
        "search_tiles", points, threads, [*words, dims, largest_cloud, threads], *settings
    )


def _sorted(x: Clouds, longest: int) -> Tensor:
    """A row of bytes for each ``Point``."""
    points, (count, dims) = x.points, x.points.shape
    shape = count, kernels.point_bytes(dims, points.itemsize)
    runs, merged = (points.new_empty(shape, dtype=torch.uint8) for _ in range(2))
    run, common = 1, _words_of(x)
    while run == 1 or run < longest:
        arrays = addresses_of((points, runs if run > 1 else None, merged))
        _launch("sort_points", points, count, [*arrays, *common, run], points.dtype, dims)
        runs, merged, run = merged, runs, run * kernels.MERGED_RUNS
    return runs


def _in_cells(x: Clouds, y: Clouds, request: Request, largest: int, tiers: Array | None) -> Search:
    points, (count, dims) = x.points, x.points.shape
    rules = [policy.crowd(request.limit, largest), count, 1]
    if tiers is not None:
        rules = [count, policy.FIRST_TIER, policy.TIER_GROWTH]
        x = x._replace(division=torch.from_numpy(tiers).to(points.device))
    arrays = [_sorted(x, largest)]
    for level, cells in enumerate(kernels.cell_counts(count)):
        parts = arrays[-1]
        arrays.append(parts.new_empty(cells, 2, parts.shape[-1]))
        words = [*addresses_of(arrays[-2:]), parts.shape[0], 2 if level else 1]
        _launch("bound_cells", points, cells * _WARP, words, points.dtype, dims)
    by_radius, slots = request.squared_radius is not None, kernels.slots_for(request.limit)
    settings = points.dtype, dims, by_radius, slots, len(arrays) - 1
    threads, rules = y.points.shape[0] * _WARP, [points is y.points, *rules]
    return lambda words: _launch(
        "search_cells", points, threads, [*words, *rules, *addresses_of(arrays)], *settings
    )


def _edges(x: Clouds, y: Clouds, request: Request, search: Search) -> Tensor | None:
    """With one wait. None if the kernel refuses the input."""
    points, (limit, squared_radius, loops, query_row) = x.points, request
    queries = y.points.shape[0]
    words = [points.data_ptr(), y.points.data_ptr(), *_words_of(x), *_words_of(y)]
    words += [x.are_offsets, limit, loops, *launcher.as_words((squared_radius or 0.0,))]
    stride = limit if policy.pads_neighbours(queries, limit) else 0
    table = points.new_empty(queries * stride, dtype=torch.int32) if stride else None
    counts = points.new_zeros(queries + 3, dtype=torch.int64)
    search([*words, address_of(table), 0, counts.data_ptr()])
    ends = counts[:queries].cumsum_(0)
    count, query_extent, neighbour_extent, is_refused = counts[queries - 1 :].tolist()
    if is_refused:
        return None
    edges = counts.new_empty(2, count)
    if not count:
        return edges
    if table is None:
        table = points.new_empty(count, dtype=torch.int32)
        search([*words, *addresses_of((table, ends, counts))])

    with building(points):
        narrow = table.new_empty(2, count) if count < NARROW_LIMIT else None
        lane_bits = min(count // queries, _WARP - 1).bit_length()
        words = [*addresses_of((table, ends, edges, narrow)), queries, count, stride]
        _launch("list_neighbours", points, queries << lane_bits, [*words, lane_bits, query_row])
        if narrow is not None:
            usage, values = Usage(), narrow.unbind()
            rows = [
                Ids(values[query_row], 0, query_extent - 1, True, usage),
                Ids(values[1 - query_row], 0, neighbour_extent - 1, False, usage),
            ]
            records.announce_pair(edges, rows[::-1] if query_row else rows)
    return edges


def _attempts(x: Clouds, y: Clouds, request: Request) -> Iterator[tuple[str, Tensor | None]]:
    """The sizes of a batch's clouds are not waited for unless tiles have refused it."""
    count, dims = x.points.shape
    largest_tiled, is_whole = policy.largest_tiled_cloud(dims), x.division is None
    if is_whole == (y.division is None) and not (is_whole and count > largest_tiled):
        yield "tiles", _edges(x, y, request, _in_tiles(x, y, request, largest_tiled))

    offsets = paired_offsets(x, y)
    largest, of_x, of_y = int(np.diff(offsets[0]).max()), None, None
    if len(offsets[0]) > 2:
        of_x, of_y = torch.from_numpy(np.stack(offsets)).to(x.points.device)
    x, y = Clouds(x.points, of_x, True, x.name), Clouds(y.points, of_y, True, y.name)
    if largest <= largest_tiled:
        yield "tiles", _edges(x, y, request, _in_tiles(x, y, request, largest))
    else:
        yield "cells", _edges(x, y, request, _in_cells(x, y, request, largest, None))
        tiers = tiers_of(offsets[0])
        yield "cells in tiers", _edges(x, y, request, _in_cells(x, y, request, largest, tiers))


def neighbours(x: Clouds, y: Clouds, request: Request) -> Tensor:
    for route, edges in _attempts(x, y, request):
        if edges is not None:
            operator_calls[request.name, route] += 1
            return edges
    raise RuntimeError("the points were changed during the search")


def farthest(points: Tensor, tasks: Array, count: int) -> Tensor:
    """``tasks`` has the fields of ``Task`` in ``pick_farthest.cu`` for each cloud."""
    (size, dims), largest = points.shape, int(tasks[:, 1].max())
    held = kernels.held_points(largest, dims, points.itemsize)
    gaps, picks = points.new_empty(size), points.new_empty(count, dtype=torch.int64)
    arrays = points, torch.from_numpy(tasks).to(points.device), gaps, picks
    settings = points.dtype, dims, False, 1, 1, held
    _launch("pick_farthest", points, len(tasks) * BLOCK_THREADS, addresses_of(arrays), *settings)
    operator_calls["fps", "a block for each cloud"] += 1
    return picks


def matching(offsets: Tensor, others: Tensor, weights: Tensor, order: Tensor) -> Tensor:
    size, rounds = len(order), 0
    clusters, proposals = torch.full_like(order, -1), torch.empty_like(order)
    claims = order.new_zeros(size + 1)
    words = [*addresses_of((offsets, others, weights, order, clusters, proposals, claims)), size]
    while not rounds or int(claims[size]) == rounds:
        for _ in range(_ROUNDS_PER_WAIT):
            rounds += 1
            for is_deciding in (0, 1):
                _launch("match_nodes", order, size, [*words, rounds, is_deciding])
    operator_calls["graclus", "rounds"] += 1
    return clusters.where(clusters >= 0, torch.arange(size, device=order.device))
