"""PyG's index types, and what the seams do before they leave an index to stock code."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from adaptive_gnn.capture.eligibility import glance
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.planning import policy


def unwrap(index: Any) -> Any:
    """The plain tensor inside PyG's index types."""
    if type(index) is not Index and type(index) is not EdgeIndex:
        return index
    data, base = index._data, index._base
    if type(data) is not Tensor or not torch._C._has_storage(data):
        return data
    if type(base) in (Index, EdgeIndex) and not data.is_inference():
        # A view's own data was made below autograd, and is not linked to that of its base.
        return base._data.as_strided(data.shape, data.stride(), data.storage_offset())
    return data


def usage_of(edge_index: Any) -> Usage | None:
    record = glance(edge_index, 2)
    return None if record is None else record.own_usage


def repays_caching(edge_index: Tensor) -> bool:
    """Whether to keep the loops and normalisation of this graph."""
    return policy.caches_at_once(edge_index) or policy.repays_caching(
        edge_index, usage_of(edge_index)
    )
