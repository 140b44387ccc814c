"""Checks a layer's inputs. Anything unusual or wrong takes the layer's own code and its errors."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn_pyg import bypass, eligibility
from adaptive_gnn_pyg.layers.unprepared import Unprepared, unprepared


def is_edge_index(edge_index: Any) -> bool:
    if type(edge_index) is not Tensor or eligibility.index_obstacle(edge_index, 2):
        return False
    rows, count = edge_index.shape
    return rows == 2 and count > 0


def is_matrix(x: Any, edge_index: Tensor) -> bool:
    return not eligibility.features_obstacle(x, edge_index) and x.dim() == 2 and x.numel() > 0


def is_vector(values: Any, length: int, edge_index: Tensor) -> bool:
    """Or absent."""
    return values is None or (
        not eligibility.features_obstacle(values, edge_index) and values.shape == (length,)
    )


def repays(x: Tensor, edge_index: Tensor, width: int) -> bool:
    """On a GPU a whole layer takes fewer calls than stock code at any size."""
    count = edge_index.shape[1]
    return x.is_cuda or bypass.is_large(x, count, count * width)


def graph_of(layer: Any, edge_index: Tensor, num_src: int, num_dst: int) -> Presumed | None:
    """With the layer's messages running from sources to destinations."""
    is_reversed = layer.flow != "source_to_target"
    if is_reversed and (layer.flow != "target_to_source" or num_src != num_dst):
        return None
    return Presumed(edge_index, num_src, num_dst, is_reversed)


def _sides(
    layer: Any, x: Any, edge_index: Any, size: Any
) -> tuple[Tensor, Tensor | None, int] | None:
    """The features of the sources and of the destinations, and how many of these there are."""
    if not is_edge_index(edge_index):
        return None
    x_src = x_dst = x
    if type(x) in (tuple, list):
        if len(x) != 2 or layer.flow != "source_to_target":
            return None
        x_src, x_dst = x
        if x_dst is not None and not is_matrix(x_dst, edge_index):
            return None
    if not is_matrix(x_src, edge_index):
        return None
    num_src = x_src.shape[0]
    num_dst = num_src if x_dst is None else x_dst.shape[0]
    if size is not None:
        if type(size) not in (tuple, list) or [*map(type, size)] != [int, int]:
            return None
        if x_dst is None:
            num_dst = size[1]
        if tuple(size) != (num_src, num_dst):
            return None
    return x_src, x_dst, num_dst


def _prepared(layer: Any, x: Tensor, edge_index: Tensor, num_dst: int) -> Presumed | None:
    if not repays(x, edge_index, x.shape[1]):
        return None
    return graph_of(layer, edge_index, x.shape[0], num_dst)


def bipartite(
    layer: Any, x: Any, edge_index: Any, size: Any
) -> tuple[Presumed, Tensor, Tensor | None] | None:
    """The graph and the features of its two sides, for a layer that takes one tensor or a pair."""
    if (sides := _sides(layer, x, edge_index, size)) is None:
        return None
    graph = _prepared(layer, sides[0], edge_index, sides[2])
    return None if graph is None else (graph, sides[0], sides[1])


def cheapest_bipartite(
    layer: Any, x: Any, edge_index: Any, size: Any
) -> tuple[Presumed | Unprepared, Tensor, Tensor | None] | None:
    """As :func:`bipartite`, for a layer that can do without a prepared graph."""
    if (sides := _sides(layer, x, edge_index, size)) is None:
        return None
    call = (layer, sides[0], edge_index, sides[2])
    graph = unprepared(*call) or _prepared(*call)
    return None if graph is None else (graph, sides[0], sides[1])
