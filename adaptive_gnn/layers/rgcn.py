"""R-GCN, in a number of launches that does not depend on the number of types.

Messages are reduced onto the distinct pairs of type and destination, and those onto the nodes.
"""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.graph.pairs import Pairs
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ops.autograd import for_saving, wants_gradient
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.ops.edges import Edges


def transform_neighbours(
    pairs: Pairs, reduce: Reducer, x: Tensor, matrices: Tensor, weight: Tensor | None = None
) -> Tensor:
    """For each pair's row, ``reduce(weight[e] * x[u]) @ matrices[type]`` over its edges.

    Args:
        matrices: ``[types, inputs, outputs]``, or the blocks on their diagonals as
            ``[types, blocks, inputs / blocks, outputs / blocks]``.
    """
    reads_x = weight if reduce.is_linear else x
    x = for_saving(x, reads_x is not None and wants_gradient((reads_x,)))
    rows = convolve(pairs.inward, reduce, x, weight)
    chosen = matrices.index_select(0, pairs.tile_types)
    tiles = rows.view(-1, pairs.tile, *chosen.shape[1:-1])
    if matrices.dim() == 3:
        return torch.bmm(tiles, chosen).flatten(0, 1)
    return torch.einsum("trbi,tbio->trbo", tiles, chosen).reshape(rows.shape[0], -1)


def reduce_messages(pairs: Pairs, reduce: Reducer, messages: Tensor) -> Tensor:
    """For each pair's row, the reduction of its edges' ``messages``, ``[num_edges, width]``."""
    return Edges(Presumed.of(pairs.inward)).apply("a", (messages,), "e", reduce, messages.dtype)
