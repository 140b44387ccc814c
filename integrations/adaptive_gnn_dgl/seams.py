"""Every place at which DGL is patched."""

from __future__ import annotations

import importlib
import re
import warnings
from functools import cache

import dgl

from adaptive_gnn_dgl.repair import adopt_submodules
from adaptive_gnn_dgl.replacing import Override

_MODULES = (
    "relations",
    "spmm",
    "sddmm",
    "user_functions",
    "core",
    "softmax",
    "segment",
    "matmul",
    "degrees",
    "attention",
    "graph_conv",
    "rel_graph_conv",
    "guards",
    "sampling",
    "mirror",
)
_OLDEST, _NEWEST = (2, 0), (2, 4)


@cache
def _seams() -> list[Override]:
    """The modules look DGL's functions up as they load, so they load only for a known DGL."""
    adopt_submodules(dgl)
    release = tuple(map(int, re.findall(r"\d+", dgl.__version__)[:2]))
    backend = dgl.backend.backend_name
    if not _OLDEST <= release <= _NEWEST or backend != "pytorch":
        message = "adaptive-gnn serves DGL 2.0 to 2.4 on PyTorch, and leaves this one as it is: "
        warnings.warn(f"{message}{dgl.__version__} on {backend}", RuntimeWarning, stacklevel=2)
        return []
    modules = [importlib.import_module(f"adaptive_gnn_dgl.{name}") for name in _MODULES]
    return [seam for module in modules for seam in module.SEAMS]


def switch(active: bool) -> None:
    for seam in _seams():
        seam.switch(active)


def install() -> None:
    switch(True)


def uninstall() -> None:
    switch(False)


def invalidate() -> None:
    if _seams():
        from adaptive_gnn_dgl import relations

        relations.invalidate()
