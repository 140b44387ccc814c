"""``dgl.ops.edge_softmax``: over the edges that share a destination, or a source."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from dgl import DGLError
from dgl import backend as F
from dgl.base import ALL, is_all
from torch import Tensor

from adaptive_gnn.capture.seams import count
from adaptive_gnn.graph import Graph, records
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops.softmax import softmax
from adaptive_gnn_dgl import bypass, operands, scores
from adaptive_gnn_dgl.joint import as_operator, joint
from adaptive_gnn_dgl.messages import Message
from adaptive_gnn_dgl.relations import (
    GraphIndex,
    Relation,
    all_relations,
    check_range,
    kept,
    relation_of,
)
from adaptive_gnn_dgl.replacing import module, opaque

_STOCK: Any = module("backend.pytorch.sparse").EdgeSoftmax


class _Stock(_STOCK):
    """DGL's own softmax, whose gradient on the CPU could not be differentiated again."""

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if not torch.is_grad_enabled():
            return _STOCK.backward(ctx, grad)
        gidx, (out,) = ctx.backward_cache, ctx.saved_tensors
        mean = F.gspmm(gidx, "copy_rhs", "sum", None, out * grad)
        return None, out * F.gsddmm(gidx, "sub", grad, mean, "e", "v"), None, None


def _oriented(relation: Relation, norm_by: str) -> Graph:
    return relation.reversed_graph if norm_by == "src" else relation.graph


def _grouping(rows: Tensor, num_rows: int) -> Graph:
    return Graph.of_ids(None, survey(rows[None])[0], 0, num_rows)


def _normalise(graph: Graph, logits: Tensor) -> Tensor:
    op = Message("copy", (logits,), "e").operator(NONE)
    return as_operator(softmax(op, graph, (logits,)))


def _edge_softmax(
    original: Callable[..., Tensor],
    gidx: GraphIndex,
    logits: Any,
    eids: Any = ALL,
    norm_by: str = "dst",
) -> Tensor:
    relation = relation_of(gidx)
    if is_all(eids):
        if norm_by == "dst" and (weights := scores.softmax(relation, logits)) is not None:
            return weights
        logits = operands.features(logits, "logits", relation, "e")
        if bypass.takes(relation, logits, kind="softmax"):
            count(bypass.small_input(relation, "edge_softmax"))
            return _Stock.apply(gidx, logits, eids, norm_by)
        return _normalise(_oriented(relation, norm_by), logits)
    logits, eids = operands.floats(logits, "logits"), operands.integers(eids, "eids")
    if len(logits) < len(eids) or not logits.device == eids.device == relation.device:
        raise DGLError(
            f"logits must have a row per edge in eids, and both be on {relation.device}; got "
            f"{len(logits)} rows on {logits.device} and {len(eids)} ids on {eids.device}"
        )
    check_range(records.lookup(eids).ids, relation.rows["e"], "eids")
    whole = _oriented(relation, norm_by)
    part = _grouping(whole.dst.values.index_select(0, eids), whole.num_dst)
    if len(logits) == len(eids):
        return _normalise(part, logits)
    return torch.cat([_normalise(part, logits[: len(eids)]), torch.zeros_like(logits[len(eids) :])])


def _union(members: list[Relation], norm_by: str) -> Graph:
    graphs = [_oriented(relation, norm_by) for relation in members]
    return _grouping(torch.cat([graph.dst.values for graph in graphs]), graphs[0].num_dst)


def _edge_softmax_hetero(
    original: Callable[..., Any], gidx: GraphIndex, eids: Any, norm_by: str, *logits: Any
) -> tuple[Tensor, ...]:
    """Edges of every type compete for the node that they share."""
    if not is_all(eids):
        raise DGLError("edge_softmax takes eids only on a graph with one edge type")
    relations: list[Relation] = []
    groups: dict[int, list[int]] = {}
    for relation, types in all_relations(gidx):
        relations.append(relation)
        groups.setdefault(types["u" if norm_by == "src" else "v"], []).append(types["e"])
    results: dict[int, Tensor] = {}
    for ntype, etypes in groups.items():
        parts = [operands.features(logits[e], "logits", relations[e], "e") for e in etypes]
        if len(kinds := {(tuple(part.shape[1:]), part.dtype) for part in parts}) > 1:
            raise DGLError(f"the logits that meet at one node type must be alike, got {kinds}")
        make = partial(_union, [relations[etype] for etype in etypes], norm_by)
        out = _normalise(kept(gidx, f"{norm_by} {ntype}", make), torch.cat(parts))
        results.update(zip(etypes, out.split([len(part) for part in parts]), strict=True))
    return joint([results[etype] for etype in range(len(relations))])


_SOFTMAX = module("ops.edge_softmax")
SEAMS = [
    opaque(_SOFTMAX, "edge_softmax_internal", _edge_softmax),
    opaque(_SOFTMAX, "edge_softmax_hetero_internal", _edge_softmax_hetero),
]
