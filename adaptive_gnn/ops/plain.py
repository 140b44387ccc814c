"""Gradient operators in plain PyTorch, for batched gradients, which kernels cannot address."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.ops.lowering import sum_features
from adaptive_gnn.ops.messages import build_messages
from adaptive_gnn.ops.operator import Operator, accumulator

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


def all_messages(
    op: Operator,
    graph: Graph,
    ids_of: Callable[[str], Tensor],
    tensors: Sequence[Tensor],
    constants: tuple[float, ...],
    real: torch.dtype,
) -> Tensor:
    """``ids_of`` gives each edge's node on the side ``u`` or ``v``."""
    gathered = [
        tensor if side in "eg" else tensor.index_select(0, ids_of(side))
        for tensor, (side, _, _) in zip(tensors, op.operands, strict=True)
    ]
    edges = torch.arange(graph.num_edges, device=graph.device)
    return build_messages(op, gathered, edges, constants, real)


def execute_plain(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: tuple[float, ...]
) -> Tensor:
    """Builds every message of a ``sum`` or per-edge operator."""
    reporting.fall_back("backward", "batched gradients")
    real = accumulator(op.dtype)
    out = all_messages(op, graph, lambda side: graph._ids(side).values, tensors, constants, real)
    if op.target != "e":
        zeros = out.new_zeros(graph._size(op.target), *op.shape)
        out = zeros.index_add(0, graph._ids(op.target).values.long(), out)
    return sum_features(out, op)
