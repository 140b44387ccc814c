"""Keeps the values of a caller's tensor for backward, whatever the caller does to it meanwhile."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.replaying import scope

_storage_users = getattr(torch._C, "_storage_Use_Count", lambda _: None)
"""Old releases have it only with CUDA."""


def _has_one_owner(tensor: Tensor) -> bool:
    """Whether no view, NumPy array, DLPack capsule or other process shares its memory."""
    storage = tensor.untyped_storage()
    return (
        tensor._use_count() == 1  # type: ignore[attr-defined]
        and _storage_users(storage._cdata) == 2  # the tensor, and ``storage``
        and storage.resizable()
        and not storage.is_shared()
    )


def snapshot(tensor: Tensor) -> Tensor:
    """A copy. On the CPU, that of a wide constant is made only if somebody writes to ``tensor``.

    Such a write moves ``tensor`` to new memory. So it cannot be left to that on a GPU, where a
    CUDA graph or another library may hold the address unseen.
    """
    if (
        not tensor.is_cpu
        or tensor.requires_grad
        or tensor.numel() == len(tensor)
        or tensor.is_inference()
        or scope.active is not None
        or not _has_one_owner(tensor)
    ):
        return tensor.clone()
    keeper = torch._lazy_clone(tensor)
    # To ask the keeper for its address, as a kernel must, would count as a write.
    address = torch._C._data_address(keeper)  # type: ignore[attr-defined]
    memory = torch._C._construct_storage_from_data_pointer(
        address, tensor.device, tensor.untyped_storage().nbytes()
    )
    memory.keeper = keeper  # type: ignore[attr-defined]
    return tensor.new_empty(0).set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
