"""Finds, by name, the integration that can read a framework's object."""

from __future__ import annotations

import importlib
from types import ModuleType

from torch import Tensor

_INTEGRATIONS = {"torch_geometric": "adaptive_gnn_pyg", "dgl": "adaptive_gnn_dgl"}


def framework_of(value: object) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((package for package in packages if package in _INTEGRATIONS), None)


def integration(framework: str, module: str) -> ModuleType:
    return importlib.import_module(f"{_INTEGRATIONS[framework]}.{module}")


def plain_index(index: Tensor) -> Tensor:
    """The tensor inside one of PyG's index types. Any other stays as it is."""
    if framework_of(index) == "torch_geometric":
        index = integration("torch_geometric", "indices").unwrap(index)
    return index
