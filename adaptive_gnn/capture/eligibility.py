"""Why our kernels cannot take a call, if they cannot. The compiler can follow these tests."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import availability, devices, mode, scope
from adaptive_gnn.graph import records
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.ir.operator import FLOATS, INDEX_DTYPES, PLAIN_TYPES


def device_obstacle(device: torch.device) -> str | None:
    if mode.is_transformed():
        return "torch.func or forward-mode differentiation"
    reason = availability.obstacle(device)
    if reason and device.type == "cuda" and not reporting.strict:
        availability.warn_once_of_missing_kernels()
    return reason


def index_obstacle(index: Any, dims: int = 1, may_refill: bool = False) -> str | None:
    """``may_refill`` is as for :func:`adaptive_gnn.graph.records.lookup`."""
    if type(index) not in PLAIN_TYPES:
        return f"the index is a {type(index).__name__}"
    if index.dtype not in INDEX_DTYPES or index.dim() != dims or index.layout != torch.strided:
        return f"the index is not a dense {dims}-D tensor of int32 or int64, but {index.dtype}"
    if mode.is_compiling():
        return None if availability.has_kernels(index.device.type) else "no kernels"
    if reason := device_obstacle(index.device):
        return reason
    if mode.is_intercepted():
        return "a dispatch mode"
    if step := mode.replayed_step():
        is_served = may_refill and not devices.is_on_host(index)
        if not is_served and step.leaves_to_stock(index):
            return "an index that changes between replays"
    elif index.is_cuda and mode.is_capturing():
        return "CUDA graph capture"
    return None


def padding_obstacle(index: Tensor, size: Any) -> str | None:
    """On our kernels, the padding of an index needs that of a table to point into."""
    step = None if mode.is_compiling() or size is None else scope.active and scope.padded()
    if step and step.padding.is_padded(index.shape[-1]) and not step.padding.is_padded(int(size)):
        return "padded ids for a table of fixed size"
    return None


def features_obstacle(features: Any, index: Tensor) -> str | None:
    if type(features) not in PLAIN_TYPES:
        return f"the features are a {type(features).__name__}"
    if features.dtype not in FLOATS:
        return f"the features are {features.dtype}"
    if features.layout != torch.strided or features.is_nested:
        return "the features are not dense"
    if features.device != index.device:
        return f"the features are on {features.device} and the index is on {index.device}"
    return None


def glance(index: Any, dims: int = 1) -> records.Record | None:
    """The record of an index that stock code may get, or None if we cannot read it."""
    if type(index) is not Tensor or not torch._C._has_storage(index):
        return None
    record = records.glanced(index)
    return record or (None if index_obstacle(index, dims) else records.glance(index))


def check_for_stock(index: Any, size: int | None, name: str) -> Usage | None:
    """Raises for an id on which stock code would fault on a GPU. Gives the index's usage."""
    record = glance(index)
    if record is None:
        return None
    if record.bound(index) > (2**63 if size is None else size) and not (
        index.is_cpu or index_obstacle(index)
    ):
        ids = records.lookup(index).ids
        ids.check(max(ids.highest + 1, 0) if size is None else size, name)
    return record.own_usage
