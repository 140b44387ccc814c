"""From the index that an operator is given to one end of a graph's edges."""

from __future__ import annotations

from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle, padding_obstacle
from adaptive_gnn.device import devices, mode
from adaptive_gnn.graph import recent, records
from adaptive_gnn.graph.ids import check_range
from adaptive_gnn.graph.records import Known
from adaptive_gnn.ir.operator import FLOATS, INDEX_DTYPES, PLAIN_TYPES
from adaptive_gnn.planning import policy
from adaptive_gnn_torch import evidence, sites
from adaptive_gnn_torch.evidence import Use
from adaptive_gnn_torch.sites import Site

_has_storage = torch._C._has_storage


def leave(site: Site, reason: str) -> Any:
    """Tells the report of graph code that runs as stock, which strict mode allows. Gives None."""
    reporting.fallback_calls[site.where, reason] += 1


def axis_of(table: Any, dim: Any, index: Any) -> int | None:
    """None unless these are a table of floats that has that dimension, and some ids."""
    if (
        type(table) in PLAIN_TYPES
        and table.dtype in FLOATS
        and type(index) in PLAIN_TYPES
        and index.dtype in INDEX_DTYPES
        and _has_storage(table)
        and _has_storage(index)
        and not table.is_nested
        and type(dim) is int
        and -(rank := table.dim()) <= dim < rank
        and table.numel()
        and index.numel()
    ):
        return dim % rank
    return None


def only_index(indices: Sequence[Any]) -> tuple[int, Any]:
    """The dimension and index of a subscript, or None for the index if it has several."""
    if len(indices) == 1:
        return 0, indices[0]
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    return given[0] if len(given) == 1 else (0, None)


def with_rows(shape: Sequence[int], axis: int, rows: int) -> tuple[int, ...]:
    return (*shape[:axis], rows, *shape[axis + 1 :])


def column_of(table: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """For an index with an id for each element: its first column, and itself if the others have
    yet to be compared with that. None if it does not cover whole rows of the table."""
    shape, strides = index.shape, index.stride()
    if len(shape) != table.dim() or index.dtype != torch.int64:
        return None
    if shape != with_rows(table.shape, axis, shape[axis]):
        return None
    is_stored = any(strides[d] and shape[d] > 1 for d in range(len(shape)) if d != axis)
    return index.as_strided((shape[axis],), (strides[axis],)), index if is_stored else None


def _repeats(whole: Tensor, column: Tensor, axis: int) -> bool:
    spread = column.view(with_rows([1] * whole.dim(), axis, -1)).expand_as(whole)
    return whole.equal(spread)


def _obstacle(use: Use, may_refill: bool) -> str | None:
    step, index = mode.replayed_step(), use.index
    if step and not step.is_static(index) and (not may_refill or devices.is_on_host(index)):
        return "an index that changes between replays"
    reason = index_obstacle(index, may_refill=may_refill) or features_obstacle(use.table, index)
    return reason or padding_obstacle(index, use.rows)


def ids_of(use: Use, axis: int, whole: Tensor | None = None, wraps: bool = False) -> Known | None:
    """The checked ids, or None for stock code. With ``wraps``, negative ones count from the end."""
    site, index, rows = use.site, use.index, use.rows
    may_refill = whole is None and not wraps
    if reason := _obstacle(use, may_refill):
        return leave(site, reason)
    if whole is None:
        known = records.lookup(index, may_refill)
    elif mode.replayed_step():
        return leave(site, "an index for each feature, in a replayed step")
    elif _repeats(whole, index, axis):
        known = recent.lookup(index.contiguous())
    else:
        site.refuted.add(_repeats)
        return None
    if wraps and -rows <= known.ids.lowest < 0:
        check_range(0, known.ids.highest, rows, "the index")
        return leave(site, "negative ids")
    known.ids.check(rows, "the index")
    evidence.note_edges(use.count)
    return known


def is_graph_code(use: Use, whole: Tensor | None) -> bool:
    if whole is None:
        return evidence.is_graph_code(use)
    return _repeats not in use.site.refuted and evidence.has_length_of_edges(use)


def is_worthwhile(use: Use, caller: FrameType) -> bool:
    """For graph code."""
    site, table, index, count, _, _ = use
    work, usage = use.work, None
    if not table.is_cpu and policy.may_repay_plain(table, count, work):
        usage = records.record_of(index).usage
        policy.note_use(usage, site)
    if not policy.repays_plain(usage, table, count, work) or not (
        policy.repays_following(table, count, work)
        or (not mode.must_repeat() and recent.has_heavy(count))
    ):
        leave(site, "small input")
    elif sites.is_transformed(caller):
        leave(site, "torch.func or tracing")
    else:
        return True
    return False
