"""Argument checks for the public functions."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import availability
from adaptive_gnn.ir.operator import FLOATS, INDEX_DTYPES
from adaptive_gnn.reporting import Unsupported


def _dense(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got the layout {value.layout}")
    return value


def _plain(tensor: Tensor, name: str) -> Tensor:
    """Kernels read memory directly, which a tensor that intercepts its operations may not have."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        tensor = torch.ops.aten.alias(tensor)
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TypeError(f"{name} must be a plain tensor, got {type(tensor).__name__}")
    return tensor


def index(value: object, name: str) -> Tensor:
    tensor = _plain(_dense(value, name), name)
    if tensor.dtype not in INDEX_DTYPES:
        raise TypeError(f"{name} must hold int32 or int64 ids, got {tensor.dtype}")
    if tensor.dim() != 1:
        raise ValueError(f"{name} must have one dimension, got the shape {list(tensor.shape)}")
    if reason := availability.obstacle(tensor.device):
        explained = availability.problem(tensor.device) if tensor.is_cuda else None
        raise Unsupported(f"{name} is on {tensor.device}: {explained or reason}")
    return tensor


def features(value: object, name: str, rows: int, per: str, device: torch.device) -> Tensor:
    tensor = _plain(_dense(value, name), name)
    if tensor.dtype not in FLOATS:
        raise TypeError(f"{name} must be float32, float64, float16 or bfloat16, got {tensor.dtype}")
    if tensor.dim() == 0 or tensor.shape[0] != rows:
        raise ValueError(
            f"{name} must have {rows} rows, one per {per}, got the shape {list(tensor.shape)}"
        )
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the ids are on {device}")
    return tensor


def size(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if number < 0:
        raise ValueError(f"{name} must not be negative, got {number}")
    return number


def choice(value: object, name: str, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")
