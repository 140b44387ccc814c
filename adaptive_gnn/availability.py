"""Whether our kernels can run on a kind of device, and what to do where they cannot."""

from __future__ import annotations

import warnings
from functools import cache

import torch

from cupy_kernels import runtime


def install_hint() -> str:
    extra = runtime.cupy_extra()
    return f'install the {extra} extra of adaptive-gnn: pip install ".[{extra}]" in its folder'


@cache
def obstacle(device_type: str) -> str | None:
    """Why no back end serves this kind of device, or None."""
    if device_type == "cpu":
        return None
    if device_type != "cuda" or torch.version.hip:
        return f"no kernels for this {device_type} device"
    return runtime.missing_requirement()


@cache
def warn_once_of_missing_kernels() -> None:
    if not torch.version.hip:
        message = f"adaptive-gnn leaves GPU work to stock code: {obstacle('cuda')}. To fix it, "
        warnings.warn(message + install_hint(), RuntimeWarning, stacklevel=2)
