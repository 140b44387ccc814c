"""Runs attention, inside autograd or outside. The caller vouches that the tensors match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn.ops.attention import unfused
from adaptive_gnn.ops.attention.description import Attention
from adaptive_gnn.ops.autograd import Constants

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


def forward(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The result, and ``[num_dst, heads, 2]`` of ``op.real`` for :func:`backward`."""
    with torch.no_grad():
        out = unfused.forward(op, graph, tensors, constants, keep)
    return out, out.new_zeros((graph.num_dst, op.heads, 2), dtype=op.real)


def backward(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants,
    keep: Tensor | None,
    out: Tensor,
    statistics: Tensor,
    grad: Tensor,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    """The gradient of each wanted operand, with its shape and type; None for the others."""
    with torch.no_grad():
        return unfused.backward(op, graph, tensors, constants, keep, grad, wanted)


def attend(
    op: Attention,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    keep: Tensor | None = None,
    editable: bool = False,
) -> Tensor:
    """The differentiable result. Backward reads it, or a copy if it has to be ``editable``."""
    return unfused.forward(op, graph, tensors, constants, keep)
