"""``adaptive_gnn_structure::snapshot``: a copy of an ``edge_index`` that the cache already knows.

A layer that replaces its self loops reads its own edges in backward, so the caller may refill the
``edge_index`` before then. The compiler would drop a plain ``clone``, or repeat it in backward.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_true

from adaptive_gnn.graph import records
from adaptive_gnn.ops.custom import lowering
from adaptive_gnn.ops.custom.edges import is_captured


def _run(edge_index: Tensor) -> Tensor:
    if is_captured(edge_index):
        return edge_index.clone(memory_format=torch.contiguous_format)
    rows, reading = records.presume_pair(edge_index)
    copy = edge_index.clone(memory_format=torch.contiguous_format)
    if reading is not None:
        rows = records.confirm(edge_index, rows, reading)
    records.remember_pair(copy, rows)
    return copy


_library = torch.library.Library("adaptive_gnn_structure", "DEF")
_library.define(
    "snapshot(Tensor edge_index) -> Tensor",
    tags=(torch.Tag.cudagraph_unsafe, torch.Tag.pt2_compliant_tag),
)
_library.impl("snapshot", _run, "CompositeExplicitAutograd")
_snapshot = torch.ops.adaptive_gnn_structure.snapshot.default
torch.library.register_fake(_snapshot, lambda ids: ids.new_empty(ids.shape), lib=_library)
lowering.register(_snapshot, _run)


def snapshot(edge_index: Tensor) -> Tensor:
    """For the calls whose backward is to read the edges as they are now."""
    if not torch.is_grad_enabled() or guard_or_true(edge_index.shape[1] <= 1):
        return edge_index  # with such a length, each op joins the rows into a copy anyway
    copy: Tensor = _snapshot(edge_index)
    return copy
