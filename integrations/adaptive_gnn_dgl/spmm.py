"""``dgl.ops.spmm``: messages reduced onto their destinations."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from dgl import DGLError, ops
from dgl import backend as F
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.ops.autograd import apply, wants_gradient, zeros_for_none
from adaptive_gnn_dgl import bypass
from adaptive_gnn_dgl.joint import joint
from adaptive_gnn_dgl.messages import REDUCERS, Chain, Message, extreme, message_of
from adaptive_gnn_dgl.relations import GraphIndex, Relation, all_relations, relation_of
from adaptive_gnn_dgl.replacing import module, opaque


def aggregate(relation: Relation, message: Message | Chain, reduce: str, finite: bool) -> Tensor:
    """A ``finite`` max or min has zeros for infinities, as DGL's has on a graph without edges."""
    if type(message) is Message and message.op == "dot":
        raise DGLError("gspmm has no op 'dot': reduce the result of gsddmm")
    if (reducer := REDUCERS.get(reduce)) is None:
        raise DGLError(f"reduce_op must be sum, mean, max or min, got {reduce!r}")
    if reducer.is_linear:
        op = message.operator(reducer)
        return zeros_for_none(apply(op, relation.graph, message.tensors, message.constants))
    graph, order = relation.graph, None
    if wants_gradient(message.tensors):
        graph, order = relation.in_tie_order
    if order is not None:
        pairs = zip(message.tensors, message.sides, strict=True)
        tensors = tuple(t.index_select(0, order) if side == "e" else t for t, side in pairs)
        message = message._replace(tensors=tensors)
    return extreme(message, reducer, graph, None if finite else relation.empty_rows)


def _gspmm(
    original: Callable[..., Tensor],
    gidx: GraphIndex,
    op: str,
    reduce_op: str,
    lhs_data: Any,
    rhs_data: Any,
) -> Tensor:
    relation = relation_of(gidx)
    if bypass.takes_aggregation(relation, op, reduce_op, lhs_data, rhs_data):
        raise bypass.small_input(relation, "gspmm")
    message = message_of(relation, op, lhs_data, rhs_data, "ue")
    bypass.leave_wide_sum(relation, op, reduce_op, message.tensors[0])
    return aggregate(relation, message, reduce_op, finite=not relation.rows["e"])


def _with_mean(
    original: Callable[..., Any], g: Any, op: str, reduce_op: str, lhs_data: Any, rhs_data: Any
) -> Any:
    """DGL divides a finished sum, which takes another pass and overflows in half precision."""
    if reduce_op == "mean" and len(g.etypes) == 1:
        relation = relation_of(g._graph)
        if not bypass.takes_aggregation(relation, op, reduce_op, lhs_data, rhs_data):
            with suppress(Declined):  # the sum is declined in turn, and reported then
                message = message_of(relation, op, lhs_data, rhs_data, "ue")
                return aggregate(relation, message, "mean", finite=False)
    return original(g, op, reduce_op, lhs_data, rhs_data)


def _combine(earlier: Tensor, later: Tensor, reduce: str) -> Tensor:
    if earlier.shape != later.shape or earlier.dtype != later.dtype:
        raise DGLError(
            "the messages to one node type must be alike on all edge types, got "
            f"{earlier.dtype} {list(earlier.shape[1:])} and {later.dtype} {list(later.shape[1:])}"
        )
    if reduce == "sum":
        return earlier + later
    return torch.where(later > earlier if reduce == "max" else later < earlier, later, earlier)


def _gspmm_hetero(
    original: Callable[..., Any],
    gidx: GraphIndex,
    op: str,
    reduce_op: str,
    lhs_len: int,
    *data: Any,
) -> tuple[Tensor, ...]:
    """``data`` holds a tensor per node type, then one per edge type."""
    relations = all_relations(gidx)
    messages = [
        message_of(relation, op, data[types["u"]], data[lhs_len + types["e"]], "ue")
        for relation, types in relations
    ]
    if reduce_op == "sum" or messages[0].op == "copy":  # DGL has no other gradients
        bypass.leave_all([relation for relation, _ in relations], messages)
    finite = not any(relation.rows["e"] for relation, _ in relations)
    results: dict[int, Tensor] = {}
    for (relation, types), message in zip(relations, messages, strict=True):
        out, earlier = aggregate(relation, message, reduce_op, finite), results.get(types["v"])
        results[types["v"]] = out if earlier is None else _combine(earlier, out, reduce_op)
    unreached = torch.empty(0)
    return joint([results.get(ntype, unreached) for ntype in range(gidx.number_of_ntypes())])


def _replace_inf_with_zero(original: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """It follows every max and min. On the CPU, filling whole rows is far faster than masking."""
    if type(x) is Tensor and x.is_cpu and x.dim() > 1 and not device_obstacle(x.device):
        values = x.detach().flatten(1)
        rows = values.sum(1).isfinite().logical_not_().nonzero().view(-1)
        if len(rows) == 0:
            return x.clone()
        if values.index_select(0, rows).abs_().amin() == math.inf:
            return x.index_fill(0, rows, 0)
    return original(x)


_SPMM = module("ops.spmm")
INTERNAL = opaque(_SPMM, "gspmm_internal", _gspmm)
SEAMS = [
    opaque(_SPMM, "gspmm", _with_mean, also=(ops,)),
    INTERNAL,
    opaque(_SPMM, "gspmm_internal_hetero", _gspmm_hetero),
    Seam(F, "replace_inf_with_zero", _replace_inf_with_zero),
]
