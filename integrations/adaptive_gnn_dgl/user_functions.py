"""User-defined message functions, which get lazy tensors from ``edges.src`` and ``edges.dst``.

Once a function has been called, nothing here may decline, or DGL would call it again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import torch
from dgl import EID, NID, core
from dgl import function as fn
from dgl.base import ALL, is_all
from dgl.frame import Column, Frame
from dgl.udf import EdgeBatch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import functions
from adaptive_gnn.capture.lazy.compounds import Compound
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.capture.lazy.tensor import defer, elementwise, held, is_stored, pending, plain
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import bypass, operands, scores, spmm
from adaptive_gnn_dgl.joint import as_operator
from adaptive_gnn_dgl.messages import REDUCERS, Chain
from adaptive_gnn_dgl.relations import Relation, relation_of

functions.register()


class _Gathered(Frame):
    """``frame.subframe(ids)``, whose columns are lazy tensors where that pays."""

    def __init__(self, frame: Any, relation: Relation, end: End, function: Any) -> None:
        self.__dict__.update(vars(frame.subframe(end[0].ids.values)))
        self._relation, self._end, self._name = relation, end, _name_of(function)
        self._is_own = str(getattr(function, "__module__", "")).startswith("dgl.")
        self.deferred: torch.dtype | None = None
        """The type of the latest column that became lazy."""
        self._unread = {
            name: (self._columns[name], column.clone()) for name, column in frame._columns.items()
        }

    def __getitem__(self, name: Any) -> Any:
        rows, table = self._unread.pop(name, (None, None))
        if (
            rows is not None
            and not torch.compiler.is_dynamo_compiling()
            and rows is self._columns.get(name)
            and rows.index is not None
            and _is_worth_deferring(self._relation, table)
            and self._is_readable(table.data)
        ):
            copies = "for backward" if self._is_own else "always"
            message = Message.of_rows(table.data, 0, self._end, self._name, copies)
            rows.data, self.deferred = defer(message._replace(strict=False)), message.dtype
        return super().__getitem__(name)

    def _is_readable(self, tensor: Any) -> bool:
        return (
            type(tensor) in PLAIN_TYPES
            and tensor.layout is torch.strided
            and not tensor.is_nested
            and tensor.device == self._relation.device
            and tensor.shape[0] == self._end[1]
            and operands.lazy_obstacle(tensor.device) is None
        )


def _is_worth_deferring(relation: Relation, column: Any) -> bool:
    if type(column) is not Column or column.dtype not in FLOATS:
        return False
    return bypass.repays_deferring(relation, len(column), prod(column.shape), column.dtype)


def _name_of(function: Any) -> str:
    return getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]


def _served_relation(g: Any, function: Any, is_last_step: bool) -> Relation | None:
    """A built-in reducer that follows counts the call towards the graph's familiarity itself."""
    if g._graph.number_of_etypes() != 1:
        return None
    relation = relation_of(g._graph)
    if not relation.rows["e"]:
        return None
    columns = (column for frame in g._node_frames for column in frame._columns.values())
    if bypass.takes(relation) or not any(_is_worth_deferring(relation, c) for c in columns):
        if is_last_step:
            policy.note_use(relation.usage, "function")
        reporting.fallback_calls[_name_of(function), "small input"] += 1
    elif reason := operands.lazy_obstacle(relation.device):
        reporting.fallback_calls[_name_of(function), reason] += 1
    else:
        return relation
    return None


def _call(
    g: Any, relation: Relation, etype: Any, function: Any, eids: Tensor | None
) -> tuple[Any, torch.dtype | None]:
    """Its results, and the type of a lazy tensor that it has gathered, if any."""
    types = g._graph.metagraph.find_edge(0)
    src, dst = (
        _Gathered(g._node_frames[ntype], relation, end, function)
        for ntype, end in zip(types, relation.lazy_ends, strict=True)
    )
    if eids is None:
        eids = torch.arange(relation.rows["e"], dtype=g.idtype, device=relation.device)
    results = function(EdgeBatch(g, eids, etype, src, g._edge_frames[0], dst))
    if isinstance(results, Mapping):  # a frame's values() are its columns
        results = dict(results.items())
    return results, src.deferred or dst.deferred


def _invoke_edge_udf(
    original: Callable[..., Any],
    graph: Any,
    eid: Any,
    etype: Any,
    func: Any,
    *,
    orig_eid: Any = None,
) -> Any:
    relation = _served_relation(graph, func, is_last_step=True) if is_all(eid) else None
    if relation is None:
        return original(graph, eid, etype, func, orig_eid=orig_eid)
    results, _ = _call(graph, relation, etype, func, orig_eid)
    for result in results.values() if type(results) is dict else ():
        plain(result, None)
    return results


def _stays_lazy(result: Any, is_waiting: bool) -> bool:
    """One that has its values holds no table, and the next layer reads it without a copy."""
    if (value := held(result)) is None or value.like.copies != "always":
        return False
    return is_waiting or (is_stored(result) and prod(value.shape[1:]) > policy.COORDINATES)


def edge_columns(g: Any, site: scores.Site, function: Any) -> Any:
    """What ``apply_edges`` stores on a GPU."""
    etype, relation = g.canonical_etypes[0], _served_relation(g, function, is_last_step=True)
    if relation is None:
        return _INVOKE.original(g, ALL, etype, function)
    results, dtype = _call(g, relation, etype, function, None)
    if dtype is None:  # only a step from an earlier column, which may be waiting
        is_waiting = relation.scored_by is not None and relation.scored_by.is_waiting
    else:
        is_waiting = site.waits(relation, dtype)
    for result in results.values() if type(results) is dict else ():
        if not _stays_lazy(result, is_waiting):
            plain(result, None)
    return results


def _reduced(relation: Relation, reduce: str, dtype: torch.dtype, message: Message) -> Tensor:
    message, dst = message._replace(dtype=dtype), relation.lazy_ends[1]
    if REDUCERS[reduce].is_linear:
        return message.aggregate(dst, REDUCERS[reduce])
    chain = Chain.of(message, dst, REDUCERS[reduce], relation.graph.index_dtype)
    return message.presented(spmm.aggregate(relation, chain, reduce, finite=False))


def fused(relation: Relation, messages: Any, reduce: str) -> Tensor | None:
    """A built-in reducer's result, if the messages are lazy."""
    reducer = REDUCERS[reduce]
    value = pending(messages) if reducer.is_linear else elementwise(messages, "cat")
    if value is None or not scores.is_on(relation, value):
        return None
    dtype = operands.autocast_dtype(value.dtype, relation.device.type == "cuda")
    if isinstance(value, Compound):
        return as_operator(value.aggregate(relation.lazy_ends[1], reducer).to(dtype))
    reduced = partial(_reduced, relation, reduce, dtype)
    if value.origin is None:
        return as_operator(reduced(value))
    return as_operator(value.origin.fuse(reduced, value, is_linear=reducer.is_linear))


def message_passing(g: Any, mfunc: Any, rfunc: Any, afunc: Any) -> Any:
    """DGL's function of that name, for a built-in ``rfunc``."""
    etype, eids, field = g.canonical_etypes[0], g.edata.get(EID, None), rfunc.msg_field
    relation, out = _served_relation(g, mfunc, is_last_step=False), None
    if relation is None:
        messages = _INVOKE.original(g, ALL, etype, mfunc, orig_eid=eids)
    else:
        messages, _ = _call(g, relation, etype, mfunc, eids)
        if type(messages) is dict and field in messages:
            if rfunc.name == "sum":
                scores.note_sum(relation, messages[field])
            out = fused(relation, messages[field], rfunc.name)
            if out is None:
                plain(messages[field], None)
    if out is None:
        ndata = core.invoke_gspmm(g, fn.copy_e(field, field), rfunc, edata=messages)
    else:
        ndata = {rfunc.out_field: out}
    return with_node_function(g, ndata, afunc)


def with_node_function(g: Any, ndata: dict[str, Any], afunc: Any) -> Any:
    if afunc is None:
        return ndata
    ndata |= {name: value for name, value in g.dstdata.items() if name not in ndata}
    nids = g.dstdata.get(NID, None)
    return core.invoke_node_udf(g, ALL, g.dsttypes[0], afunc, ndata=ndata, orig_nid=nids)


_INVOKE = Seam(core, "invoke_edge_udf", _invoke_edge_udf)
SEAMS = [_INVOKE]
