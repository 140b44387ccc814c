"""R-GCN's aggregation, in a number of launches that does not depend on the number of types."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.graph.pairs import Pairs
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, describe
from adaptive_gnn.ops.autograd import apply, wants_gradient
from adaptive_gnn.ops.convolution import convolve


def transform_neighbours(
    pairs: Pairs, reduce: str, x: Tensor, matrices: Tensor, weight: Tensor | None = None
) -> Tensor:
    """For each pair's row, ``reduce(weight[e] * x[u]) @ matrices[type]`` over its edges.

    Args:
        matrices: ``[types, inputs, outputs]``, or the blocks on their diagonals as
            ``[types, blocks, inputs / blocks, outputs / blocks]``.
    """
    reads_x = x if reduce in ("max", "min") else weight
    if reads_x is not None and wants_gradient((reads_x,)):
        x = x.clone()  # the frameworks save gathered copies, so callers may edit theirs
    rows = convolve(pairs.inward, reduce, x, weight)
    chosen = matrices.index_select(0, pairs.tile_types)
    tiles = rows.view(-1, pairs.tile, *chosen.shape[1:-1])
    if matrices.dim() == 3:
        return torch.bmm(tiles, chosen).flatten(0, 1)
    return torch.einsum("trbi,tbio->trbo", tiles, chosen).reshape(rows.shape[0], -1)


def reduce_messages(pairs: Pairs, reduce: str, messages: Tensor) -> Tensor:
    """For each pair's row, the reduction of its edges' ``messages``, ``[num_edges, width]``."""
    row, dtype = (messages.shape[1],), messages.dtype
    ties = "share" if reduce in ("max", "min") and wants_gradient((messages,)) else "none"
    op = describe(load(0), (Operand("e", row, dtype),), row, "v", reduce, row, dtype, ties)
    return apply(op, pairs.inward, (messages,))
