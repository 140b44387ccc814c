"""The distinct (type, destination) pairs of a graph whose edges have types.

Each pair gets a row, and the rows of a type are padded to whole tiles, so that one batched matrix
product serves all types. Nothing here grows with nodes x types.
"""

from __future__ import annotations

from math import sqrt
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from cupy_kernels.schedule import power_of_two

_TYPICAL_WIDTH, _LARGEST_TILE = 32, 1024


class Pairs(NamedTuple):
    inward: Graph
    """The graph's edges, each ending at the row of its pair."""
    outward: Graph
    """From the row of each pair to its destination."""
    tile: int
    tile_types: Tensor


def tile_for(num_pairs: int, num_types: int) -> int:
    """Balances the padding against the copy of its type's matrix that each tile needs."""
    return power_of_two(sqrt(_TYPICAL_WIDTH * num_pairs / num_types), _LARGEST_TILE)


def _ids(values: Tensor, size: int, ascending: bool = False) -> Ids:
    fits = max(size, len(values)) < NARROW_LIMIT
    return Ids(values.int() if fits else values, 0, size - 1, ascending)


def _find(graph: Graph, types: Ids, num_types: int) -> Pairs:
    num_dst, device = graph.num_dst, graph.device
    keys = torch.add(graph.dst.values, types.values.long(), alpha=num_dst)
    keys, pair_of_edge = keys.unique(return_inverse=True)
    pair_types = keys // num_dst
    starts = torch.searchsorted(pair_types, torch.arange(num_types + 1, device=device))
    tile = tile_for(len(keys), num_types)
    tiles = (starts.diff() + (tile - 1)) // tile
    tile_types = torch.repeat_interleave(tiles)
    padding = (tiles.cumsum(0) - tiles) * tile - starts[:-1]
    rows = torch.arange(len(keys), device=device) + padding[pair_types]
    size = len(tile_types) * tile
    inward = Graph.of_ids(graph.src, _ids(rows[pair_of_edge], size), graph.num_src, size)
    outward = Graph.of_ids(_ids(rows, size, True), _ids(keys % num_dst, num_dst), size, num_dst)
    return Pairs(inward, outward, tile, publish(tile_types))


def pairs_of(graph: Graph, types: Ids, num_types: int) -> Pairs:
    """For a graph with edges, and a type in ``[0, num_types)`` for each. Kept while both live.

    The types hold them, so that a CUDA graph which keeps an index's arrays keeps these too.
    """
    devices.current_stream(graph.device_index)
    key = ("pairs", num_types)
    if key not in types.derived:
        types.derived[key] = WeakKeyDictionary()
    pairs: Pairs | None = types.derived[key].get(graph)
    if pairs is None:
        with building(types.values):
            pairs = types.derived[key][graph] = _find(graph, types, num_types)
    if graph.usage.is_familiar and types.usage.is_familiar:
        pairs.inward.usage.is_familiar = pairs.outward.usage.is_familiar = True
    return pairs
