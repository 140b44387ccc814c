"""Plain PyTorch for an operator whose kernel has failed when it is too late to turn to stock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn.backends.plain import all_messages
from adaptive_gnn.backends.plan import Result
from adaptive_gnn.ir.lowering import align, sum_features
from adaptive_gnn.ir.operator import Operator
from cupy_kernels.computation import nodes
from cupy_kernels.definitions import TRANSCENDENTAL, steps

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


def can_replace(op: Operator) -> bool:
    """Not where a message has to equal a kernel's, as PyTorch rounds its functions otherwise."""
    compared = [op.expr] if op.ties == "share" else [n for n in nodes(op.expr) if n[0] == "eq"]
    return all(TRANSCENDENTAL.isdisjoint(steps(node)) for node in compared)


@torch.no_grad()
def execute(
    op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: tuple[float, ...]
) -> Result:
    out = all_messages(op, graph, lambda side: graph.ids(side).values, tensors, constants, op.real)
    ties = None
    if op.target != "e":
        rows = align(graph.ids(op.target).values.long(), len(op.shape)).expand_as(messages := out)
        out = messages.new_zeros(graph.rows(op.target), *op.shape)
        reduce = f"a{op.reduce}" if op.is_extreme else op.reduce
        out.scatter_reduce_(0, rows, messages, reduce, include_self=False)
        if op.ties != "none":
            ties = _ties(op, rows, messages, out).to(graph.index_dtype)
    return sum_features(out, op).contiguous(), ties


def _ties(op: Operator, rows: Tensor, messages: Tensor, best: Tensor) -> Tensor:
    wins, count = messages == best.gather(0, rows), len(rows)
    if op.ties == "share":
        return (best == 0).long().scatter_add_(0, rows, wins.long())
    edges = align(torch.arange(count, device=rows.device), len(op.shape))
    winners = edges.where(wins | messages.isnan(), count)
    none = torch.full_like(best, -1, dtype=torch.int64)
    return none.scatter_reduce_(0, rows, winners, "amin", include_self=False)
