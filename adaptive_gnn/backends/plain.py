"""Gradient operators in plain PyTorch, for batched gradients, which kernels cannot address."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.ir.expression import ONE, ZERO, load, renumber, slots
from adaptive_gnn.ir.lowering import sum_features
from adaptive_gnn.ir.operator import Gradient, Operand, Operator, describe
from adaptive_gnn.ops.messages import build_messages
from cupy_kernels.computation import LEAVES, Expr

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
    read = slots(op.expr)
    gathered = [
        tensor.index_select(0, ids_of(side)) if side in "uv" and slot in read else tensor
        for slot, (tensor, (side, _, _)) in enumerate(zip(tensors, op.operands, strict=True))
    ]
    edges = torch.arange(graph.num_edges, device=graph.device)
    return build_messages(op, gathered, edges, constants, real)


@lru_cache(maxsize=1024)
def split(op: Operator, unreadable: frozenset[int]) -> tuple[Operator, tuple[Gradient, ...]]:
    """``op`` with further operands, and the per-edge operators that give these.

    They are the largest parts that read no ``unreadable`` operand. A gradient compares a message
    with a kernel's result, or subtracts the two. PyTorch's functions round otherwise, so only a
    kernel can repeat that message.
    """
    parts: dict[Expr, int] = {}

    def outside(node: Expr) -> Expr:
        if node[0] in LEAVES or not slots(node):
            return node
        if not unreadable.isdisjoint(slots(node)):
            return (node[0], *map(outside, node[1:]))
        is_condition = node[0] in ("gt", "le", "eq")
        part = ("select", node, ONE, ZERO) if is_condition else node
        value = load(parts.setdefault(part, len(op.operands) + len(parts)))
        return ("gt", value, ZERO) if is_condition else value

    def per_edge(part: Expr) -> Gradient:
        reads = tuple(slots(part))
        expr, operands = renumber(part, reads.index), tuple(op.operands[i] for i in reads)
        return Gradient(describe(expr, operands, op.shape, "e", "none", op.shape, op.real), reads)

    expr = outside(op.expr)
    operands = op.operands + (Operand("e", op.shape, op.real),) * len(parts)
    rest = describe(expr, operands, op.shape, op.target, op.reduce, op.out_shape, op.dtype)
    return rest, tuple(map(per_edge, parts))


def execute_plain(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: tuple[float, ...]
) -> Tensor:
    """Builds every message of a ``sum`` or per-edge operator."""
    reporting.fall_back("backward", "batched gradients")

    def ids_of(side: str) -> Tensor:
        return graph.ids(side).values.long()  # PyTorch 2.4 maps no gather by narrower ids

    out = all_messages(op, graph, ids_of, tensors, constants, op.real)
    if op.target != "e":
        zeros = out.new_zeros(graph.rows(op.target), *op.shape)
        out = zeros.index_add(0, ids_of(op.target), out)
    return sum_features(out, op)
