"""``dgl.ops.segment`` and ``scatter_add``, on which readouts and pooling are built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl import DGLError, ops
from dgl import backend as F
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from adaptive_gnn import reporting
from adaptive_gnn.graph import Graph
from adaptive_gnn.ops.autograd import apply, wants_gradient
from adaptive_gnn.structure import cache
from adaptive_gnn.structure.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn_dgl import bypass, operands
from adaptive_gnn_dgl.extremes import IDENTITIES, extreme
from adaptive_gnn_dgl.messages import Message
from adaptive_gnn_dgl.relations import check_range
from adaptive_gnn_dgl.replacing import Bypassed, Seam, module

_KEY = "segments"
_STOCK_KERNELS = module("_sparse_ops")
_covering = WeakTensorKeyDictionary()


def check_lengths(shortest: int, total: int, rows: int, name: str) -> None:
    """As in DGL, rows after the last segment are left out."""
    if shortest < 0:
        raise DGLError(f"{name} must not be negative, got {shortest}")
    if total > rows:
        raise DGLError(f"{name} adds up to {total}, but there are only {rows} rows")


def _cover(lengths: Tensor, rows: int) -> bool:
    """Whether the segments take every row. A GPU is waited for only once for one tensor."""
    state = None if lengths.is_cpu or lengths.is_inference() else (lengths._version, rows)
    if state is None or _covering.get(lengths) != state:
        listed = lengths.tolist()
        check_lengths(min(listed, default=0), sum(listed), rows, "seglen")
        if sum(listed) != rows:
            return False
        if state is not None:
            _covering[lengths] = state
    return True


def _segments(lengths: Tensor, rows: int) -> Graph:
    known = cache.lookup(lengths)
    graph: Graph | None = known.derived.get(_KEY)
    total = graph.num_edges if graph else max(int(lengths.sum()), known.ids.highest, 0)
    check_lengths(known.ids.lowest, total, rows, "seglen")
    if graph is None:
        count = known.ids.count
        dtype = torch.int32 if max(total, count) < NARROW_LIMIT else torch.int64
        with building(lengths):
            owners = torch.repeat_interleave(known.ids.values.to(dtype), output_size=total)
        graph = Graph._from_ids(None, Ids(owners, 0, count - 1, True), 0, count)
        known.keep(_KEY, graph)
    return graph


def _small_extreme(lengths: Tensor, value: Tensor, reducer: str) -> Tensor:
    """DGL's kernel finds the winners. Gathering them gives derivatives of every order."""
    reporting.fallback_calls["segment_reduce", "small input"] += 1
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    best, winners = _STOCK_KERNELS._segment_reduce(reducer, value.detach().contiguous(), offsets)
    winners = winners.view(best.shape).clamp_(0, len(value) - 1)
    return value.gather(0, winners).masked_fill(best.isinf(), 0)


def _segment_reduce(
    original: Callable[..., Tensor], seglen: Any, value: Any, reducer: str = "sum"
) -> Tensor:
    if reducer not in ("sum", "mean", *IDENTITIES):
        raise DGLError(f"reducer must be sum, mean, max or min, got {reducer!r}")
    value = operands.floats(value, "value")
    lengths, rows = operands.integers(seglen, "seglen", value.device), value.shape[0]
    if rows < bypass.SEGMENT_ROWS and bypass.is_allowed(value) and _cover(lengths, rows):
        if reducer in IDENTITIES and wants_gradient([value]):
            return _small_extreme(lengths, value, reducer)
        raise Bypassed("small input")
    graph = _segments(lengths, rows)
    message = Message(
        "copy", (value if graph.num_edges == rows else value[: graph.num_edges],), "e"
    )
    if reducer in IDENTITIES:
        return extreme(message, reducer, graph, None)
    return apply(message.operator(reducer), graph, message.tensors)


def _scatter_add(original: Callable[..., Tensor], x: Any, idx: Any, m: int) -> Tensor:
    x = operands.floats(x, "x")
    known = cache.lookup(operands.integers(idx, "idx", x.device))
    if known.ids.count != len(x):
        raise DGLError(f"x must have a row per id in idx, got {len(x)} and {known.ids.count}")
    check_range(known.ids, m, "idx")
    return apply(Message("copy", (x,), "e").operator("sum"), known.graph(None, 0, int(m)), (x,))


SEAMS = [
    Seam(module("ops.segment"), "segment_reduce", _segment_reduce, also=(ops,)),
    Seam(F, "scatter_add", _scatter_add),
]
