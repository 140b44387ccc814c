"""Seals an index for a user, who may go on to call any of PyTorch's methods on it.

A few mishandle a marked storage: the allocator ignores ``record_stream``, and PyTorch 2.13 cannot
write to one that has grown. From the first seal until the patch ends, they break the seal first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.graph import records


def _unsealed(original: Callable[..., Any], tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(tensor) is Tensor and torch._C._has_storage(tensor):
        records.unseal(tensor.untyped_storage())
    return original(tensor, *args, **kwargs)


class _Guards:
    def __init__(self) -> None:
        names = ("record_stream", "resize_", "resize_as_")
        self.seams = [Seam(Tensor, name, _unsealed, is_opaque=True) for name in names]
        records.dependants.add(self)

    def forget(self) -> None:
        for seam in self.seams:
            seam.switch(False)


_GUARDS = _Guards()


def seal(index: Tensor, ids: Any) -> Tensor:
    """As :func:`adaptive_gnn.graph.records.seal`."""
    for seam in _GUARDS.seams:
        if not seam.active:
            seam.switch(True)
    return records.seal(index, ids)
