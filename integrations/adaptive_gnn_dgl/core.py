"""Message passing on one edge type, without the slice and the views that DGL makes for a call.

That is most of a call's host time. Pairs for which DGL stores every message are fused too.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from dgl import DGLGraph, core, ops
from dgl import backend as F
from dgl.base import ALL
from dgl.function.message import BinaryMessageFunction, CopyMessageFunction
from dgl.function.reducer import SimpleReduceFunction
from torch import Tensor

from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.capture.seams import Declined, Seam, count
from adaptive_gnn_dgl import bypass, internals, operands, scores, spmm, user_functions
from adaptive_gnn_dgl.messages import message_of
from adaptive_gnn_dgl.relations import Relation, relation_of
from adaptive_gnn_dgl.replacing import module

GRAPHS = (DGLGraph, module("heterograph").DGLBlock)
_SIDES = "uve"
"""In the order of DGL's target codes."""


class _Call(NamedTuple):
    """The arguments of :func:`message_of`."""

    relation: Relation
    op: str
    lhs: Any
    rhs: Any
    sides: str


def frames_of(g: Any) -> tuple[Any, Any, Any] | None:
    """The frames of the sources, destinations and edges.

    None if the graph holds others, or no shortcut may go round DGL's own steps.
    """
    if type(g) not in GRAPHS or len(g._edge_frames) != 1 or not internals.are_own():
        return None
    src, _, dst = g.canonical_etypes[0]
    nodes, u, v = g._node_frames, g.get_ntype_id_from_src(src), g.get_ntype_id_from_dst(dst)
    return (nodes[u], nodes[v], g._edge_frames[0]) if len(nodes) == 1 + (u != v) else None


def calls_ours(g: Any, seams: tuple[Seam, ...]) -> bool:
    """Whether these methods, which a layer's own code would call and ours skips, are just ours."""
    kind, state = type(g), vars(g)
    for seam in seams:
        if seam.name in state or getattr(kind, seam.name) is not seam.replacement:
            return False
    return True


def _is_built_in_pair(mfunc: Any, rfunc: Any) -> bool:
    return (
        type(mfunc) in (CopyMessageFunction, BinaryMessageFunction)
        and type(rfunc) is SimpleReduceFunction
        and mfunc.out_field == rfunc.msg_field
    )


def _call(g: Any, mfunc: Any, frames: tuple[Any, ...]) -> _Call | None:
    relation = relation_of(g._graph)
    if type(mfunc) is CopyMessageFunction:
        side, x = _SIDES[mfunc.target], frames[mfunc.target][mfunc.in_field]
        if side == "e":
            return _Call(relation, "copy_rhs", None, x, "ue")
        return _Call(relation, "copy_lhs", x, None, side + "e")
    if mfunc.binary_op == "dot":
        return None
    lhs, rhs = frames[mfunc.lhs][mfunc.lhs_field], frames[mfunc.rhs][mfunc.rhs_field]
    return _Call(relation, mfunc.binary_op, lhs, rhs, _SIDES[mfunc.lhs] + _SIDES[mfunc.rhs])


@cache
def _is_fused_in_dgl(message: str, reduce: str) -> bool:
    return hasattr(ops, f"{message}_{reduce}")


def _fused(call: _Call, reduce: str, finite: bool) -> Tensor | None:
    if not bypass.takes(call.relation, call.lhs, call.rhs):
        with suppress(Declined):  # each of DGL's two steps is then reported by itself
            return spmm.aggregate(call.relation, message_of(*call), reduce, finite)
    return None


def _of_lazy_column(call: _Call, reduce: str) -> Tensor | None:
    """A sum of an edge column that is lazy, or of the sources' rows weighted by one."""
    relation, op, lhs, rhs, sides = call
    is_weighted = op == "mul" and reduce == "sum" and sides in ("ue", "eu")
    if not (is_weighted or (op == "copy_rhs" and reduce in ("sum", "mean"))):
        return None
    x, column = (lhs, rhs) if sides == "ue" else (rhs, lhs)
    messages = None
    if type(column) is Lazy and not operands.lazy_obstacle(relation.device):
        messages = scores.weighted(relation, x, column) if is_weighted else column
    if is_weighted:
        scores.note_sum(relation, x if messages is None else messages)
    return None if messages is None else user_functions.fused(relation, messages, reduce)


def _message_passing(
    original: Callable[..., Any], g: Any, mfunc: Any, rfunc: Any, afunc: Any
) -> Any:
    if type(rfunc) is SimpleReduceFunction and not core.is_builtin(mfunc) and internals.are_own():
        return user_functions.message_passing(g, mfunc, rfunc, afunc)
    frames = frames_of(g) if _is_built_in_pair(mfunc, rfunc) else None
    if frames and (call := _call(g, mfunc, frames)):
        out = _of_lazy_column(call, rfunc.name)
        if out is None and afunc is None and not _is_fused_in_dgl(mfunc.name, rfunc.name):
            out = _fused(call, rfunc.name, finite=not call.relation.rows["e"])
        if out is not None:
            return user_functions.with_node_function(g, {rfunc.out_field: out}, afunc)
    return original(g, mfunc, rfunc, afunc)


def _reduced(g: Any, call: _Call, reduce: str) -> Tensor | None:
    """A pair that DGL fuses too, with infinite extremes made zeros."""
    relation, op, lhs, rhs, _ = call
    if not bypass.takes_aggregation(relation, op, reduce, lhs, rhs, finite=True):
        try:
            message = message_of(*call)
            bypass.leave_wide_sum(relation, op, reduce, message.tensors[0])
            return spmm.aggregate(relation, message, reduce, finite=True)
        except Declined:  # and reported when DGL's own code asks again
            return None
    if op == "copy_lhs" and reduce != "mean":
        count(bypass.small_input(relation, "gspmm"))
        out = spmm.INTERNAL.original(g._graph, op, reduce, lhs, rhs)
    else:
        out = ops.gspmm(g, op, reduce, lhs, rhs)
    return out if reduce in ("sum", "mean") else F.replace_inf_with_zero(out)


def _update_all(
    original: Callable[..., None],
    g: Any,
    message_func: Any,
    reduce_func: Any,
    apply_node_func: Any = None,
    etype: Any = None,
) -> None:
    is_plain = apply_node_func is None and etype is None
    frames = frames_of(g) if is_plain and _is_built_in_pair(message_func, reduce_func) else None
    if frames and (call := _call(g, message_func, frames)):
        reduce = reduce_func.name
        out = _of_lazy_column(call, reduce)
        if out is None and _is_fused_in_dgl(message_func.name, reduce):
            out = _reduced(g, call, reduce)
        elif out is None:
            out = _fused(call, reduce, finite=True)
        if out is not None:
            frames[1][reduce_func.out_field] = out
            return
    original(g, message_func, reduce_func, apply_node_func, etype)


def _apply_edges(
    original: Callable[..., None], g: Any, func: Any, edges: Any = ALL, etype: Any = None
) -> None:
    frames = frames_of(g) if edges is ALL and etype is None else None
    site = None
    if frames:  # the caller is behind the seam's two functions
        site = scores.site_of(sys._getframe(3), relation := relation_of(g._graph))
    if frames and type(func) is BinaryMessageFunction:
        lhs, rhs = frames[func.lhs][func.lhs_field], frames[func.rhs][func.rhs_field]
        sides = _SIDES[func.lhs] + _SIDES[func.rhs]
        out = site and scores.built_in(site, relation, func.binary_op, lhs, rhs, sides)
        frames[2][func.out_field] = getattr(ops, func.name)(g, lhs, rhs) if out is None else out
    elif site and not core.is_builtin(func):
        g._set_e_repr(0, ALL, user_functions.edge_columns(g, site, func))
    elif frames and not core.is_builtin(func):
        g._set_e_repr(0, ALL, core.invoke_edge_udf(g, ALL, g.canonical_etypes[0], func))
    else:
        original(g, func, edges, etype)


UPDATE_ALL = Seam(DGLGraph, "update_all", _update_all)
APPLY_EDGES = Seam(DGLGraph, "apply_edges", _apply_edges)
SEAMS = [
    Seam(core, "message_passing", _message_passing),
    UPDATE_ALL,
    APPLY_EDGES,
]
