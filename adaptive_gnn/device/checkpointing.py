"""Tells whether autograd's saved tensors are being intercepted, as they are by a checkpoint."""

from __future__ import annotations

from typing import Any

import torch


def _probe_saved_tensor_hooks(ignore_tracing: bool) -> object:
    """Older PyTorch only refuses to disable hooks that are in force; no two then count as equal."""
    autograd: Any = torch._C._autograd
    if autograd._saved_tensors_hooks_is_enabled():
        try:
            autograd._saved_tensors_hooks_disable("")
        except RuntimeError:
            return object()
        finally:
            autograd._saved_tensors_hooks_enable()
    return None


saved_tensor_hooks = getattr(
    torch._C._autograd, "_top_saved_tensors_default_hooks", _probe_saved_tensor_hooks
)
"""Those in force, such as a checkpoint's, or None."""
