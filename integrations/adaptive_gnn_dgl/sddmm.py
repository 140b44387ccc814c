"""``dgl.ops.sddmm``: a message kept on each edge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dgl import DGLError
from torch import Tensor

from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops.autograd import apply, zeros_for_none
from adaptive_gnn_dgl import bypass
from adaptive_gnn_dgl.joint import joint
from adaptive_gnn_dgl.messages import message_of
from adaptive_gnn_dgl.relations import GraphIndex, all_relations, relation_of
from adaptive_gnn_dgl.replacing import module, opaque

_SIDES = {"u": "u", "v": "v", "e": "e", "src": "u", "dst": "v", "edge": "e"}


def _sides(lhs_target: str, rhs_target: str) -> str:
    try:
        return _SIDES[lhs_target] + _SIDES[rhs_target]
    except (KeyError, TypeError):
        raise DGLError(
            f"a target must be u, v or e, got {lhs_target!r} and {rhs_target!r}"
        ) from None


def _gsddmm(
    original: Callable[..., Tensor],
    gidx: GraphIndex,
    op: str,
    lhs_data: Any,
    rhs_data: Any,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    relation = relation_of(gidx)
    sides = _sides(lhs_target, rhs_target)
    if bypass.takes(relation, lhs_data, rhs_data):
        raise bypass.small_input(relation, "gsddmm")
    message = message_of(relation, op, lhs_data, rhs_data, sides)
    return zeros_for_none(apply(message.operator(NONE), relation.graph, message.tensors))


def _gsddmm_hetero(
    original: Callable[..., Any],
    gidx: GraphIndex,
    op: str,
    lhs_len: int,
    lhs_target: str,
    rhs_target: str,
    *data: Any,
) -> tuple[Tensor, ...]:
    """Each half of ``data`` holds a tensor per node type or per edge type, by its target."""
    sides, halves = _sides(lhs_target, rhs_target), (data[:lhs_len], data[lhs_len:])
    relations, messages = [], []
    for relation, types in all_relations(gidx):
        lhs, rhs = (
            half[types[side]] if types[side] < len(half) else None
            for half, side in zip(halves, sides, strict=True)
        )
        relations.append(relation)
        messages.append(message_of(relation, op, lhs, rhs, sides))
    bypass.leave_all(relations, messages)
    pairs = zip(relations, messages, strict=True)
    return joint([apply(m.operator(NONE), relation.graph, m.tensors) for relation, m in pairs])


_SDDMM = module("ops.sddmm")
SEAMS = [
    opaque(_SDDMM, "gsddmm_internal", _gsddmm),
    opaque(_SDDMM, "gsddmm_internal_hetero", _gsddmm_hetero),
]
