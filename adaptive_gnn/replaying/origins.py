"""Whose code a module holds, which decides how far it is trusted."""

from __future__ import annotations

import sys
from typing import Any

OURS = frozenset(
    ("adaptive_gnn", "adaptive_gnn_pyg", "adaptive_gnn_dgl", "adaptive_gnn_torch", "cupy_kernels")
)
FRAMEWORKS = OURS | {"torch", "torch_geometric", "dgl", "numpy"}
"""Their C code is known to keep nothing that a step could depend on, but for a few settings."""
HELPERS = sys.stdlib_module_names | {
    "typing_extensions",
    "packaging",
    "opt_einsum",
    "sympy",
    "pybind11_builtins",
}
"""They act for whoever calls them."""
LAUNCHERS = frozenset(("cupy", "cupy_backends", "numba", "llvmlite", "lightgbm", "triton"))
"""They run code that cannot be watched, which only we may ask of them."""
_LIBRARIES = FRAMEWORKS | HELPERS | LAUNCHERS
_MACHINERY = ("torch._", "torch.cuda", "dgl._ffi", "dgl.graph_index", "torch_geometric.inspector")


def package(module: Any) -> str:
    return str(module).partition(".")[0]


def is_library(module: Any) -> bool:
    """Any other, though it be installed, counts as the user's code."""
    return package(module) in _LIBRARIES


def is_machinery(module: Any) -> bool:
    """Whether its data is a framework's own bookkeeping."""
    return str(module).startswith(_MACHINERY)
