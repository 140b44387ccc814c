"""Checks of what users give to PyG's samplers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.graph.ids import checked_extent
from adaptive_gnn_pyg.indices import unwrap


class BadArgument(ValueError, RuntimeError):
    """pyg-lib raises ``RuntimeError`` for these, and PyG's own checks ``ValueError``."""


def check_ids(ids: Tensor, size: int | None, name: str) -> None:
    """Raises unless they lie in ``[0, size)``, with one wait on a GPU. None is any size."""
    if not ids.numel():
        return
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"{name} must hold integer ids, got {ids.dtype}")
    checked_extent(unwrap(ids), size, name)


def checked_seeds(seeds: Tensor, size: int, name: str) -> Tensor:
    if seeds.dim() != 1:
        raise BadArgument(f"{name} must have one dimension, got the shape {list(seeds.shape)}")
    check_ids(seeds, size, name)
    return unwrap(seeds).long()


def checked_edges(edge_index: Any, sizes: Any, name: str = "edge_index") -> Tensor:
    """The plain tensor. PyG compresses ids unchecked, which writes out of bounds."""
    if not isinstance(edge_index, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(edge_index).__name__}")
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise BadArgument(f"{name} must have the shape [2, edges], got {list(edge_index.shape)}")
    plain: Tensor = unwrap(edge_index)
    for ids, size in zip(plain, sizes, strict=True):
        check_ids(ids, size, name)
    return plain
