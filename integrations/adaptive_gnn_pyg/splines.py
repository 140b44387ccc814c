"""Gives ``SplineConv`` the two functions that it would import from an extension."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from torch_geometric.nn import SplineConv

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.layers import splines
from adaptive_gnn_pyg.rebinding import Supplied


def spline_basis(*args: Any) -> Any:
    _SUPPLIED.is_needed = True
    return splines.basis(*args)


def _construct(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """A layer may be called for the first time after the patch has ended."""
    original(*args, **kwargs)
    _SUPPLIED.is_needed = True


_CONSTRUCTOR = Seam(SplineConv, "__init__", _construct)
"""It passes over no code, so it suits any release and is not in the catalogue."""


class _Functions(Supplied):
    def switch(self, active: bool) -> None:
        super().switch(active)
        _CONSTRUCTOR.switch(active)


_SUPPLIED = _Functions(
    sys.modules[SplineConv.__module__], spline_basis=spline_basis, spline_weighting=splines.weighted
)
SEAMS = (_SUPPLIED,)
