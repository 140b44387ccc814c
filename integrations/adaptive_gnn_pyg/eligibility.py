"""Decides whether a call can run on our kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric import EdgeIndex, Index

from adaptive_gnn import reporting
from adaptive_gnn.device import availability, scope
from adaptive_gnn.graph import cache
from adaptive_gnn.graph.ids import out_of_bounds
from adaptive_gnn.graph.survey import INDEX_DTYPES
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES


class BadIndex(IndexError, ValueError, RuntimeError):
    """An id out of range. Stock code raises any of these types for it, depending on the place."""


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


def index_obstacle(index: Any, dims: int = 1) -> str | None:
    """Why we cannot read this index now, if so."""
    if type(index) not in PLAIN_TYPES:
        return f"the index is a {type(index).__name__}"
    if index.dtype not in INDEX_DTYPES or index.dim() != dims or index.layout is not torch.strided:
        return f"the index is not a dense {dims}-D tensor of int32 or int64, but {index.dtype}"
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func or forward-mode differentiation"
    step = scope.active and scope.current()
    if torch._C._len_torch_dispatch_stack() > (step.dispatch_modes if step else 0):
        return "a dispatch mode"
    if step and step.leaves_to_stock(index):
        return "an index that changes between replays"
    if index.is_cpu:
        return None
    if reason := availability.obstacle(index.device):
        if index.is_cuda and not reporting.strict:
            availability.warn_once_of_missing_kernels()
        return reason
    return "CUDA graph capture" if not step and torch._C._cuda_isCurrentStreamCapturing() else None


def features_obstacle(features: Any, index: Tensor) -> str | None:
    if type(features) not in PLAIN_TYPES:
        return f"the features are a {type(features).__name__}"
    if features.dtype not in FLOATS:
        return f"the features are {features.dtype}"
    if features.layout is not torch.strided or features.is_nested:
        return "the features are not dense"
    if features.device != index.device:
        return f"the features are on {features.device} and the index is on {index.device}"
    return None


def check_range(known: cache.Known, size: int, name: str = "edge_index") -> None:
    if (bad := known.ids.outside(size)) is not None:
        raise BadIndex(out_of_bounds(f"'{name}'", bad, size))
