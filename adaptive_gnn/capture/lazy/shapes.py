"""The layout and the reshapes of a lazy tensor, which are worked out on a meta tensor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy import algebra
from adaptive_gnn.capture.lazy.tensor import Lazy, pending, replace_lazy, view_of


def _without_memory(lazy: Lazy) -> Tensor:
    return torch.empty(lazy.shape, dtype=lazy.dtype, device="meta")


def layout(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*replace_lazy(args, _without_memory), **kwargs)


def reshape(func: Any, *args: Any, **kwargs: Any) -> Any:
    message = pending(args[0]) if args else None
    if message is None or (args[0].requires_grad and not torch.is_grad_enabled()):
        return NotImplemented
    stand_ins, kwargs = replace_lazy((args, kwargs), _without_memory)
    view = func(*stand_ins, **kwargs)
    if view is stand_ins[0]:
        return args[0]
    message = algebra.reshaped(message, tuple(view.shape)) if view.dtype == message.dtype else None
    return NotImplemented if message is None else view_of(args[0], message)
