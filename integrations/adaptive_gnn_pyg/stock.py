"""What PyG's own reductions would do with a call."""

from __future__ import annotations

from typing import Any

import torch_geometric.typing
from torch import Tensor

from adaptive_gnn.capture import eligibility
from adaptive_gnn.device import mode
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn_pyg.indices import unwrap


def ties_of(reduce: Reducer, index: Tensor) -> str | None:
    """Who gets the gradient of a tied maximum in PyG's ``scatter``. None if its rule is not ours,
    as torch-scatter's is not for a zero in a product."""
    if reduce.is_linear:
        return "none"
    if torch_geometric.typing.WITH_TORCH_SCATTER and index.is_cuda and not mode.is_compiling():
        return "first" if reduce.is_extreme else None
    if not reduce.is_extreme:
        return "none"
    return "share" if shares_ties(index.device) else None


def check_for_stock(index: Any, size: Any) -> Usage | None:
    """Checks the range of an index on a GPU, and gives its usage.

    On the CPU, stock code raises by itself, and no reduction is ours for its history.
    """
    index = unwrap(index)
    if type(index) is not Tensor or index.is_cpu:
        return None
    return eligibility.check_for_stock(index, size, "'index'")
