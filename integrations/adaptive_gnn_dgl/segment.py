"""``dgl.ops.segment`` and ``scatter_add``, on which readouts and pooling are built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl import DGLError, ops
from dgl import backend as F
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import devices, scope
from adaptive_gnn.graph import Graph, records
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn.graph.refillable import Refillable
from adaptive_gnn.ir.reducers import SUM, Reducer
from adaptive_gnn.ops.api import captured_segments, reduce_rows
from adaptive_gnn.ops.autograd import apply, wants_gradient
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import bypass, operands
from adaptive_gnn_dgl.joint import as_operator
from adaptive_gnn_dgl.messages import REDUCERS, Message, extreme
from adaptive_gnn_dgl.relations import check_range
from adaptive_gnn_dgl.replacing import module, opaque

_KEY = "segments"
_STOCK_KERNELS = module("_sparse_ops")
_unversioned_view = torch.ops.aten._unsafe_view.default
"""``gather`` saves its input only for the shape, yet would refuse a later edit of it."""


def check_lengths(shortest: int, total: int, rows: int, name: str) -> None:
    """As in DGL, rows after the last segment are left out."""
    if shortest < 0:
        raise DGLError(f"{name} must not be negative, got {shortest}")
    if total > rows:
        raise DGLError(f"{name} adds up to {total}, but there are only {rows} rows")


def _is_familiar(lengths: Tensor) -> bool:
    """On a GPU, lengths that keep coming back are ours, since DGL's gradient waits for them."""
    if lengths.is_cpu:
        return False
    policy.note_use(usage := records.record_of(lengths).usage, lengths.data_ptr())
    return policy.is_familiar(usage)


def _segments(lengths: Tensor, rows: int) -> Graph:
    known = records.lookup(lengths)
    graph: Graph | None = known.derived.get(_KEY)
    total = graph.num_edges if graph else max(int(lengths.sum()), known.ids.highest, 0)
    check_lengths(known.ids.lowest, total, rows, "seglen")
    if graph is None:
        count = known.ids.count
        dtype = torch.int32 if max(total, count) < NARROW_LIMIT else torch.int64
        with building(lengths):
            owners = torch.repeat_interleave(known.ids.values.to(dtype), output_size=total)
        graph = Graph.of_ids(None, Ids(owners, 0, count - 1, True), 0, count)
        known.keep(_KEY, graph)
    return graph


def _by_dgls_kernel(lengths: Tensor, value: Tensor, reducer: Reducer, shortest: int) -> Tensor:
    """With fewer steps around it than DGL takes, which pays for checking the lengths."""
    reporting.fallback_calls["segment_reduce", "small input"] += 1
    offsets = torch.constant_pad_nd(lengths.cumsum(0), (1, 0))
    if reducer.is_extreme:
        best, edges = _STOCK_KERNELS._segment_reduce(
            reducer.name, value.detach().contiguous(), offsets
        )
        infinite = best.isinf()
        if wants_gradient([value]):  # gathering gives derivatives of every order
            value = _unversioned_view(value, value.shape)
            best = value.gather(0, edges.view(best.shape).clamp_(0, len(value) - 1))
        return as_operator(best).masked_fill(infinite, 0)
    out: Tensor = F.segment_reduce("sum", value, offsets)
    if reducer is SUM:
        return out
    if not shortest or out.requires_grad:  # autograd must not keep the caller's tensor
        lengths = lengths.clamp(min=1)
    return out / lengths.view(-1, *[1] * (out.dim() - 1))


def _for_any_lengths(lengths: Tensor, value: Tensor, reducer: Reducer) -> Tensor:
    """DGL's own gradient would wait, and its kernels may launch outside a capture."""
    rows = captured_segments(lengths.cumsum(0), len(value))
    if reducer.is_extreme:
        value = value.masked_fill(value.isnan(), reducer.identity)
    out = reduce_rows(value, rows, reducer, len(lengths) + 1, "seglen")[:-1]
    return out.masked_fill(out.isinf(), 0) if reducer.is_extreme else out


def _refilled_segments(lengths: Tensor, rows: int) -> Graph | None:
    """For lengths that change between the replays of a step, unless they are invalid."""
    step, count = scope.current(), len(lengths)
    if step is None or step.is_static(lengths) or devices.is_on_host(lengths) or not count:
        return None

    def are_valid() -> Tensor:
        real = step.filled(lengths, 0)
        return (real >= 0).all() & (real.sum() <= step.filled(real.new_ones(rows), 0).sum())

    if rows >= NARROW_LIMIT or not step.assumes(are_valid, [lengths]):
        return None
    with scope.whole_buffers():
        ends = step.filled(lengths, 0).cumsum(0)
        items = torch.arange(rows, device=ends.device)
        owners = torch.searchsorted(ends, items, right=True, out_int32=True)
        ids = Refillable(owners.clamp(max=count - 1), True, is_ours=True)
        ids = ids.without(owners == count, count)
    ids.highest, ids.ascending = count - 1, True
    return Graph.of_ids(None, ids, 0, count)


def _segment_reduce(
    original: Callable[..., Tensor], seglen: Any, value: Any, reducer: str = "sum"
) -> Tensor:
    if reducer not in REDUCERS:
        raise DGLError(f"reducer must be sum, mean, max or min, got {reducer!r}")
    return _reduce_segments(seglen, value, REDUCERS[reducer])


def _reduce_segments(seglen: Any, value: Any, reducer: Reducer) -> Tensor:
    value = operands.floats(value, "value")
    lengths, rows = operands.integers(seglen, "seglen", value.device), value.shape[0]
    if records.is_refilled_by_user("segment_reduce", lengths):
        return _for_any_lengths(lengths, value, reducer)
    if (
        policy.is_small_for_dgl(rows, "other")
        and bypass.is_allowed(value)
        and not _is_familiar(lengths)
    ):
        listed = lengths.tolist()
        shortest, total = min(listed, default=0), sum(listed)
        check_lengths(shortest, total, rows, "seglen")
        if total == rows:
            return _by_dgls_kernel(lengths, value, reducer, shortest)
    graph = _refilled_segments(lengths, rows) or _segments(lengths, rows)
    message = Message(
        "copy", (value if graph.num_edges == rows else value[: graph.num_edges],), "e"
    )
    if reducer.is_extreme:
        return extreme(message, reducer, graph, None)
    return as_operator(apply(message.operator(reducer), graph, message.tensors))


def _scatter_add(original: Callable[..., Tensor], x: Any, idx: Any, m: int) -> Tensor:
    x = operands.floats(x, "x")
    ids = operands.integers(idx, "idx", x.device)
    if len(ids) == len(x) and records.is_refilled_by_user("scatter_add", ids):
        return reduce_rows(x, records.as_captured(ids), SUM, int(m), "idx")
    known = records.lookup(ids)
    if known.ids.count != len(x):
        raise DGLError(f"x must have a row per id in idx, got {len(x)} and {known.ids.count}")
    check_range(known.ids, m, "idx")
    op = Message("copy", (x,), "e").operator(SUM)
    return as_operator(apply(op, known.graph(None, 0, int(m)), (x,)))


SEAMS = [
    opaque(module("ops.segment"), "segment_reduce", _segment_reduce, also=(ops,)),
    opaque(F, "scatter_add", _scatter_add),
]
