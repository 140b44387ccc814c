"""Whether the functions between ``update_all`` and DGL's kernels are still DGL's.

Our shortcuts go round them, which somebody who has replaced one would miss.
"""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from adaptive_gnn.capture.ownership import home
from adaptive_gnn_dgl.replacing import module

_MODULES = [vars(module(name)) for name in ("core", "ops", "ops.spmm", "ops.sddmm")]
_HOMES = ("dgl.", "adaptive_gnn")
_STEPS = ("message_passing", "invoke_", "gspmm", "gsddmm", "copy_")
_PAIRS = ("u_", "v_", "e_")


def _getter(names: dict[str, Any]) -> Any:
    """The named pairs are called only through the package."""
    prefixes = _STEPS + _PAIRS if names["__name__"] == "dgl.ops" else _STEPS
    return itemgetter(*[name for name in names if name.startswith(prefixes)])


_GETTERS = [(_getter(names), names) for names in _MODULES]
_approved: list[Any] = []


def _is_own(function: Any) -> bool:
    inner = getattr(function, "__wrapped__", None)
    return home(function).startswith(_HOMES) and (inner is None or _is_own(inner))


def are_own() -> bool:
    found = [get(names) for get, names in _GETTERS]
    if found != _approved:
        if not all(_is_own(function) for functions in found for function in functions):
            return False
        _approved[:] = found
    return True
