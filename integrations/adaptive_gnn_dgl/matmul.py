"""``segment_mm`` and ``gather_mm``: rows multiplied by the matrix of their type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from dgl import DGLError, ops
from dgl import backend as F
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import Ids, building
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import operands
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.relations import check_range
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.segment import check_lengths


class _ByType(NamedTuple):
    order: Tensor | None
    places: Tensor | None
    """Where each row stands in that order."""
    lengths: Tensor
    """Of each type, on the host."""


def _factors(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    a, b = operands.plain(a, "a"), operands.plain(b, "b")
    if a.is_cpu and a.dim() > 2:
        raise Declined("a has more than two dimensions")
    if a.dim() != 2 or b.dim() != 3 or a.shape[1] != b.shape[1] or a.device != b.device:
        raise DGLError(
            f"a must be [N, D1] and b [R, D1, D2], on one device; got {list(a.shape)} on "
            f"{a.device} and {list(b.shape)} on {b.device}"
        )
    return a, b


def multiply_segments(a: Tensor, b: Tensor, lengths: list[int]) -> Tensor:
    """Unlike slices, the pieces of a split do not each get a gradient as large as the whole."""
    pieces = a.split([*lengths, len(a) - sum(lengths)])
    return torch.cat([piece @ matrix for piece, matrix in zip(pieces, b.unbind(), strict=False)])


def multiply_rows(a: Tensor, b: Tensor, idx_a: Tensor | None, idx_b: Tensor | None) -> Tensor:
    rows = a if idx_a is None else a.index_select(0, idx_a)
    return torch.bmm(rows.unsqueeze(1), b if idx_b is None else b.index_select(0, idx_b)).squeeze(1)


def _segment_mm(original: Callable[..., Tensor], A: Any, B: Any, seglen_A: Any) -> Tensor:
    a, b = _factors(A, B)
    lengths = operands.integers(torch.as_tensor(seglen_A), "seglen_a").tolist()
    if len(lengths) < len(b) or any(lengths[len(b) :]):
        raise DGLError(f"seglen_a must have {len(b)} entries, one per matrix, got {len(lengths)}")
    check_lengths(min(lengths, default=0), sum(lengths), len(a), "seglen_a")
    if a.is_cuda and HAS_CUDA and not reporting.strict:
        raise Bypassed("DGL calls cuBLAS itself")
    reporting.operator_calls["segment_mm", "torch.mm"] += 1
    return multiply_segments(a, b, lengths)


def _by_type(ids: Ids, num_types: int) -> _ByType:
    order, places = ids.order(), None
    with building(ids.values):
        if order is not None:
            positions = torch.arange(ids.count, dtype=order.dtype, device=order.device)
            places = publish(torch.empty_like(order).index_copy_(0, order.long(), positions))
        return _ByType(order, places, ids.degrees(num_types).cpu().long())


def _gather_mm(original: Callable[..., Tensor], a: Any, b: Any, *, idx_b: Any) -> Tensor:
    """Sorts the types once, where DGL sorts them twice and waits for the device on every call."""
    a, b = _factors(a, b)
    if isinstance(idx_b, Tensor) and idx_b.is_cpu and idx_b.is_floating_point():
        raise Declined("idx_b holds floats")
    index = operands.integers(idx_b, "idx_b", a.device)
    is_tiny = policy.copies_matrices(len(a), b.shape[1] * b.shape[2])
    if is_tiny and len(index) == len(a) and records.is_refilled_by_user("gather_mm", index):
        return multiply_rows(a, b, None, index)
    known = records.lookup(index)
    if known.ids.count != len(a):
        raise DGLError(f"idx_b must have {len(a)} entries, one per row, got {known.ids.count}")
    check_range(known.ids, len(b), "idx_b")
    if is_tiny:
        reporting.operator_calls["gather_mm", "torch.bmm"] += 1
        return multiply_rows(a, b, None, known.ids.values)
    key = ("by type", len(b))
    if (types := known.derived.get(key)) is None:
        known.keep(key, types := _by_type(known.ids, len(b)))
    rows = a if types.order is None else a.index_select(0, types.order)
    out: Tensor = F.segment_mm(rows, b, types.lengths)
    return out if types.places is None else out.index_select(0, types.places)


SEAMS = [
    opaque(F, "segment_mm", _segment_mm),
    opaque(module("ops.gather_mm"), "gather_mm", _gather_mm, (ops, module("nn.pytorch.linear"))),
]
