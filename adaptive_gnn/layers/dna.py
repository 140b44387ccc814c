"""DNA: a node's last state attends to all the earlier states of each neighbour."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from adaptive_gnn.ir.reducers import NONE, Reducer
from adaptive_gnn.layers.mixtures import has_edges
from adaptive_gnn.ops.edges import AnyEdges

Map = Callable[[Tensor], Tensor]


def dna(
    edges: AnyEdges,
    reduce: Reducer,
    x: Tensor,
    weight: Tensor,
    maps: Sequence[Map],
    heads: int,
    shares_of: Map,
) -> Tensor:
    """``x`` is ``[nodes, states, width]``, and ``maps`` give queries, keys and values of its rows.

    ``shares_of`` gets the scores, ``[edges, heads, 1, states]``.
    """
    nodes, states, width = x.shape
    pairs, depth = heads * states, width // heads

    def by_head(rows: Tensor) -> Tensor:
        split = rows.expand(-1, states, -1).reshape(nodes, states, heads, depth)
        return split.transpose(1, 2).reshape(nodes, pairs, depth)

    last = torch.where(has_edges(edges, "v", x.device).unsqueeze(2), x[:, -1:], 0).contiguous()
    sent = torch.where(has_edges(edges, "u", x.device).unsqueeze(2), x, 0).contiguous()
    query, key, value = by_head(maps[0](last)), by_head(maps[1](sent)), by_head(maps[2](sent))
    scores = edges.apply("a * b", (query, key), "vu", NONE, x.dtype, ((pairs, depth), (pairs, 1)))
    shares = shares_of(scores.view(-1, heads, 1, states) / math.sqrt(depth))
    shares = shares.reshape(-1, pairs, 1) * weight.view(-1, 1, 1)
    sums = edges.apply("a * b", (value, shares), "ue", reduce, x.dtype)
    return sums.view(nodes, heads, states, depth).sum(2).flatten(1)
