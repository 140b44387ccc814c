"""The cheapest range check of ids on a GPU: one launch and one wait, with no allocation."""

from __future__ import annotations

import math
import threading
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.graph.survey import ids_kernel
from cupy_kernels.schedule import BLOCK_THREADS

_IDS_PER_BLOCK = 4096
_MAX_BLOCKS = 64
_WARPS = BLOCK_THREADS // 32

_per_thread = threading.local()


def _results(pinned: bool) -> tuple[int, Any]:
    tensor = torch.empty(
        2 * _MAX_BLOCKS * _WARPS, dtype=torch.int64, device="cpu", pin_memory=pinned
    )
    return tensor.data_ptr(), tensor.numpy().view("uint64").data


def row_bounds(like: Tensor, address: int, rows: int, count: int, stride: int) -> list[float]:
    """For one row of ids, or two that follow each other or alternate, one more than the largest
    id of each; infinite for a row with a negative id. ``like`` gives their type and device."""
    device = like.get_device()
    key = "pinned" if device >= 0 else "pageable"
    if not hasattr(_per_thread, key):
        setattr(_per_thread, key, _results(device >= 0))
    target, largest = getattr(_per_thread, key)
    blocks = min(-(-count // _IDS_PER_BLOCK), _MAX_BLOCKS)
    words = [address, target, count if stride == 1 else 1, stride, count, blocks]
    launcher.launch(ids_kernel("bound_ids", like.dtype, device), rows * blocks, words)
    launcher.wait(device)
    warps = blocks * _WARPS
    highest = [max(largest[row * warps : (row + 1) * warps]) for row in range(rows)]
    return [value + 1 if value < 2**63 else math.inf for value in highest]
