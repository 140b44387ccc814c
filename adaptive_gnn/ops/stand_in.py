"""Plain PyTorch for an operator whose kernel has failed when it is too late to turn to stock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn.ops.lowering import sum_features
from adaptive_gnn.ops.operator import Operator
from adaptive_gnn.ops.plain import all_messages
from cupy_kernels.computation import nodes
from cupy_kernels.definitions import TRANSCENDENTAL, steps

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


def can_replace(op: Operator) -> bool:
    """Not where a message has to equal a kernel's, as PyTorch rounds its functions otherwise."""
    compared = [node for node in nodes(op.expr) if node[0] == "eq"]
    return not op.is_extreme and all(TRANSCENDENTAL.isdisjoint(steps(node)) for node in compared)


@torch.no_grad()
def execute(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: tuple[float, ...]
) -> Tensor:
    out = all_messages(op, graph, lambda side: graph._ids(side).values, tensors, constants, op.real)
    if op.target != "e":
        ids, size = graph._ids(op.target), graph._size(op.target)
        out = out.new_zeros(size, *op.shape).index_add_(0, ids.values, out)
        if op.reduce == "mean":
            out /= ids.degrees(size).clamp(min=1).view(-1, *[1] * len(op.shape))
    return sum_features(out, op).contiguous()
