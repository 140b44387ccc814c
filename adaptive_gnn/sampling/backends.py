"""Chooses between the two modules that launch sampling kernels. Their functions are the same."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType

from torch import Tensor

from adaptive_gnn.device import devices


@cache
def _load(on_host: bool) -> ModuleType:
    return import_module(f"adaptive_gnn.sampling.{'on_cpu' if on_host else 'on_gpu'}")


def backend_for(tensor: Tensor) -> ModuleType:
    return _load(devices.is_on_host(tensor))
