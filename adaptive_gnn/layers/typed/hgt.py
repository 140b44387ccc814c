"""The attention of the heterogeneous graph transformer, on all edge types of a layer.

Each edge type has its own keys and values for the nodes at which it starts. Their rows are padded
to whole tiles, so that one batched product serves all types and heads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.graph import Graph, joined
from adaptive_gnn.graph.pairs import tile_for
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.attention import TRANSFORMER
from adaptive_gnn.ops.edges import Edges


class EdgeType(NamedTuple):
    edge_index: Tensor
    src: range
    dst: range
    """The rows of its ends' node types among those of all nodes."""
    number: int
    """Of its matrices."""


class Tiled(NamedTuple):
    graph: Graph
    """From the rows of the tiles to the nodes."""
    tile: int
    nodes: Tensor
    """Of each row. The padding repeats its type's last node."""
    places: Tensor
    """Of each tile's edge type, among those that were given."""
    numbers: Tensor
    """Of the edge types that were given."""


def tiled(types: Sequence[EdgeType], num_nodes: int) -> Tiled | None:
    """For types of which some have edges. None if an id is out of range."""
    tile = tile_for(sum([len(each.src) for each in types]), len(types))
    tiles = [-(-len(each.src) // tile) for each in types]
    layouts, rows = [], 0
    for (edge_index, src, dst, _), count in zip(types, tiles, strict=True):
        layouts.append((edge_index.shape[1], len(src), len(dst), 1, 1, rows, dst.start))
        rows += count * tile

    def derive(ends: Tensor) -> Tiled:
        places = np.repeat(np.arange(len(types)), tiles)
        firsts = np.concatenate([np.arange(e.src.start, e.src.stop, tile) for e in types])
        lasts = np.array([each.src.stop - 1 for each in types])[places]
        columns = (firsts, lasts, places, [each.number for each in types])
        table = joined.sent(np.concatenate(columns), ends.device)
        first, last, *rest = table.split_with_sizes([len(column) for column in columns])
        nodes = (first.unsqueeze(1) + torch.arange(tile, device=ends.device)).minimum(last[:, None])
        src, dst = ends[0].unbind()
        return Tiled(joined.graph_of(src, dst, rows, num_nodes), tile, nodes.view(-1), *rest)

    key = (num_nodes, [(each.src.start, each.number) for each in types])
    return joined.join([each.edge_index for each in types], layouts, derive, key)


def hgt(edges: Tiled, kqv: Tensor, for_keys: Tensor, for_values: Tensor, priors: Tensor) -> Tensor:
    """The weighted sum of the values at each node, ``[nodes, heads * depth]``.

    Args:
        kqv: ``[nodes, 3 * heads * depth]``, the keys, queries and values side by side.
        for_keys, for_values: ``[heads * all edge types, depth, depth]``, by head.
        priors: ``[edge types given, heads]``, which multiply the scores.
    """
    heads, depth = priors.shape[1], for_keys.shape[-1]
    keys, queries, values = kqv.view(-1, 3, heads, depth).unbind(1)
    rows = torch.cat([keys.transpose(0, 1), values.transpose(0, 1)]).index_select(1, edges.nodes)
    matrices = torch.cat([for_keys, for_values]).view(2 * heads, -1, depth, depth)
    factors = torch.cat([priors, torch.ones_like(priors)], 1).view(-1, 2 * heads, 1, 1)
    scaled = matrices.transpose(0, 1).index_select(0, edges.numbers) * factors
    chosen = scaled.transpose(0, 1).index_select(1, edges.places)
    products = torch.bmm(rows.view(-1, edges.tile, depth), chosen.flatten(0, 1))
    keys, values = products.view(2, heads, -1, depth).transpose(1, 2).contiguous().unbind()
    dtype, options = torch.promote_types(kqv.dtype, priors.dtype), (depth**-0.5, 0.0, ())
    reporting.operator_calls["typed transformer", "grouped"] += 1
    operands = [values, keys, queries]
    return Edges(Presumed.of(edges.graph)).attend(
        TRANSFORMER, operands, dtype, options, lambda: None, True
    )


def with_skip(out: Tensor, x: Tensor, gate: Tensor) -> Tensor:
    """The learnt blend of a node type's result and its features, where they are equally wide."""
    if out.shape[-1] != x.shape[-1]:
        return out
    share = gate.sigmoid()
    if out.dtype is x.dtype is share.dtype:
        return torch.lerp(x, out, share)
    return share * out + (1 - share) * x
