"""Gives ``SplineConv`` the two functions that it would import from an extension."""

from __future__ import annotations

import sys
from typing import Any

from torch_geometric import typing
from torch_geometric.nn import SplineConv

from adaptive_gnn.capture.seams import Override
from adaptive_gnn.layers import splines
from adaptive_gnn_pyg.rebinding import Supplied


def spline_basis(*args: Any) -> Any:
    _SUPPLIED.is_needed = True
    return splines.basis(*args)


_MODULE = sys.modules[SplineConv.__module__]
_FLAG = "WITH_SPLINE" if hasattr(typing, "WITH_SPLINE") else "WITH_TORCH_SPLINE_CONV"
_NAMES = (
    Override(_MODULE, "spline_basis", spline_basis),
    Override(_MODULE, "spline_weighting", splines.weighted),
    # PyG reads it only as it loads, but scripts quit without it.
    Override(typing, _FLAG, True),
)
_SUPPLIED = Supplied([name for name in _NAMES if not name.original], [SplineConv])
SEAMS = (_SUPPLIED,)
