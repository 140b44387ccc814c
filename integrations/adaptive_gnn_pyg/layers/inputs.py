"""Checks a layer's inputs. Anything unusual or wrong takes the layer's own code and its errors."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.capture.eligibility import (
    features_obstacle,
    glance,
    index_obstacle,
    padding_obstacle,
)
from adaptive_gnn.device import devices, mode, scope
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ops.edges import AnyEdges, Edges
from adaptive_gnn.ops.unprepared import Unprepared
from adaptive_gnn.planning import policy


class Sides(NamedTuple):
    src: Tensor
    dst: Tensor | None
    num_dst: Any


def is_edge_index(edge_index: Any, may_refill: bool = True) -> bool:
    """A compiled program may not ask for a length that depends on data, and serves 0 too."""
    if type(edge_index) is not Tensor or index_obstacle(edge_index, 2, may_refill):
        return False
    return edge_index.shape[0] == 2 and (mode.is_compiling() or edge_index.shape[1] > 0)


def is_matrix(x: Any, edge_index: Tensor) -> bool:
    if features_obstacle(x, edge_index) or x.dim() != 2:
        return False
    return mode.is_compiling() or x.numel() > 0


def is_none_or_vector(values: Any, length: Any, edge_index: Tensor) -> bool:
    if values is None:
        return True
    is_vector = not features_obstacle(values, edge_index) and values.dim() == 1
    return is_vector and values.shape[0] == length


def sides_of(layer: Any, x: Any, edge_index: Any, size: Any) -> Sides | None:
    """For a layer that takes one tensor or a pair."""
    if not is_edge_index(edge_index):
        return None
    x_src = x_dst = x
    if isinstance(x, (tuple, list)):
        if len(x) != 2 or layer.flow != "source_to_target":
            return None
        x_src, x_dst = x
        if x_dst is not None and not is_matrix(x_dst, edge_index):
            return None
    if not is_matrix(x_src, edge_index):
        return None
    num_dst = (x_src if x_dst is None else x_dst).shape[0]
    if size is not None:
        if not isinstance(size, (tuple, list)) or len(size) != 2:
            return None
        if not (isinstance(size[0], int) and isinstance(size[1], int)):
            return None
        num_dst = size[1] if x_dst is None else num_dst
        if size[0] != x_src.shape[0] or size[1] != num_dst:
            return None
    return Sides(x_src, x_dst, num_dst)


def edges_of(layer: Any, edge_index: Tensor, num_src: Any, num_dst: Any) -> AnyEdges | None:
    """The edges of a layer's call, running from sources to destinations."""
    is_reversed = layer.flow != "source_to_target"
    if is_reversed and (layer.flow != "target_to_source" or num_src != num_dst):
        return None
    if not mode.is_compiling():
        if scope.active and any(padding_obstacle(edge_index, n) for n in (num_src, num_dst)):
            return None
        return Edges(Presumed(edge_index, num_src, num_dst, is_reversed))
    from adaptive_gnn.ops.custom import Recorded

    form = "-plain" if is_reversed else "plain"
    return Recorded(edge_index, [num_src, num_dst, edge_index.shape[1]], form)


def unprepared(
    layer: Any, sides: Sides, edge_index: Tensor, has_kernel: bool = True
) -> Unprepared | None:
    """None for a graph that is for our kernels, or whose ids may be out of range. A layer that
    ``has_kernel`` needs no lazy message to reach them."""
    x, count = sides.src, edge_index.shape[1]
    if (
        devices.is_on_host(edge_index)
        or edge_index.dtype is not torch.int64
        or layer.flow != "source_to_target"
        or not policy.may_stay_unprepared(x, count)
        or (record := glance(edge_index, 2)) is None
    ):
        return None
    policy.note_use(usage := record.own_usage, id(layer))
    if not policy.stays_unprepared(usage, x, count, has_kernel):
        return None
    if max(record.bounds) > min(x.shape[0], sides.num_dst):
        src, dst = edge_index.unbind()
        if record.bound(src) > x.shape[0] or record.bound(dst) > sides.num_dst:
            return None
    return Unprepared(edge_index, sides.num_dst)


def cheapest_edges(layer: Any, sides: Sides, edge_index: Tensor) -> AnyEdges | Unprepared | None:
    """For a layer that adds no loops, and so can do without a prepared graph."""
    if not mode.is_compiling() and (edges := unprepared(layer, sides, edge_index)):
        return edges
    if not policy.serves_whole(sides.src, edge_index.shape[1], sides.src.shape[1]):
        return None
    return edges_of(layer, edge_index, sides.src.shape[0], sides.num_dst)
