"""Checks tensors as DGL's kernels would, and declines those that ours cannot read."""

from __future__ import annotations

from typing import Any

import torch
from dgl import DGLError
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.device import mode
from adaptive_gnn.ir.operator import FLOATS, INDEX_DTYPES, PLAIN_TYPES
from adaptive_gnn_dgl.relations import Relation

_ROWS = {"u": "source node", "v": "destination node", "e": "edge"}
_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def is_dense(
    value: Any, shape: tuple[int, ...], device: torch.device, dtypes: Any = FLOATS
) -> bool:
    """For a whole layer, which leaves anything else to its own code."""
    return (
        type(value) in PLAIN_TYPES
        and value.layout is torch.strided
        and value.shape == shape
        and value.device == device
        and value.dtype in dtypes
    )


def lazy_obstacle(device: torch.device) -> str | None:
    return "a dispatch mode" if mode.is_intercepted() else device_obstacle(device)


def plain(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise DGLError(f"{name} must be a tensor, got {type(value).__name__}")
    if type(value) is Lazy:
        value = value.plain("one of DGL's operators")
    if type(value).__torch_dispatch__ is not _PLAIN_DISPATCH:
        raise Declined(f"{name} is a {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested:
        raise DGLError(f"{name} must be a dense tensor, got the layout {value.layout}")
    if reason := device_obstacle(value.device):
        raise Declined(reason)
    return value


def autocast_dtype(dtype: torch.dtype, is_cuda: bool) -> torch.dtype:
    """The type in which DGL's kernels work. They follow autocast on a GPU only."""
    if is_cuda and dtype != torch.float64 and torch.is_autocast_enabled("cuda"):
        return torch.get_autocast_dtype("cuda")
    return dtype


def autocast(tensor: Tensor) -> Tensor:
    dtype = autocast_dtype(tensor.dtype, tensor.is_cuda)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


def floats(value: Any, name: str) -> Tensor:
    tensor = plain(value, name)
    if tensor.dim() == 0:
        raise DGLError(f"{name} must have at least one dimension, got a scalar")
    if tensor.dtype not in FLOATS:
        if tensor.numel() == 0:
            raise Declined(f"{name} is {tensor.dtype}")
        raise DGLError(f"{name} must be float32, float64, float16 or bfloat16, got {tensor.dtype}")
    return autocast(tensor)


def features(value: Any, name: str, relation: Relation, side: str) -> Tensor:
    """A row for each node or edge on one side of a relation."""
    rows = relation.rows
    if rows["e"] == 0 and isinstance(value, Tensor):
        fits = value.shape[:1] == (rows[side],) and value.device == relation.device
        if not (fits and value.dtype in FLOATS):
            raise Declined("operands that DGL accepts only because there are no edges")
    tensor = floats(value, name)
    if tensor.shape[0] != rows[side]:
        raise DGLError(
            f"{name} must have {rows[side]} rows, one per {_ROWS[side]}, "
            f"got the shape {list(tensor.shape)}"
        )
    if tensor.device != relation.device:
        raise DGLError(f"{name} is on {tensor.device}, but the graph is on {relation.device}")
    return tensor


def integers(value: Any, name: str, device: torch.device | None = None) -> Tensor:
    tensor = plain(value, name)
    if tensor.dim() != 1 or tensor.is_floating_point() or tensor.is_complex():
        raise DGLError(
            f"{name} must be a 1-D tensor of integers, got {tensor.dtype} "
            f"of the shape {list(tensor.shape)}"
        )
    if device is not None and tensor.device != device:
        raise DGLError(f"{name} must be on {device}, got a tensor on {tensor.device}")
    return tensor if tensor.dtype in INDEX_DTYPES else tensor.long()
