"""``SoftmaxAggregation``, the default of ``GENConv``, with no weight stored per edge."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric.nn.aggr import Aggregation, SoftmaxAggregation

from adaptive_gnn.lazy import algebra
from adaptive_gnn.lazy.functions import upcast_by_autocast
from adaptive_gnn.module_hooks import has_module_hooks
from adaptive_gnn_pyg import eligibility, reduction
from adaptive_gnn_pyg.layers.unobserved import home

_HOMES = {"forward": SoftmaxAggregation.__module__, "reduce": Aggregation.__module__}


def _is_plain(module: Any) -> bool:
    return (
        type(module) is SoftmaxAggregation
        and not module.semi_grad
        and not has_module_hooks(module)
        and all(home(getattr(module, name)) == place for name, place in _HOMES.items())
    )


def fused(module: Any, inputs: Any, index: Tensor, dim: int, dim_size: int) -> Tensor | None:
    """None leaves the call to the module."""
    values = reduction.pending(inputs, dim) if _is_plain(module) else None
    if values is None or eligibility.index_obstacle(index) or len(index) != values.shape[dim]:
        return None
    if eligibility.features_obstacle(values.terms[0].tensor, index):
        return None
    if module.channels != 1 and len(values.shape) != 2:
        return None
    is_unscaled = isinstance(module.t, int | float) and module.t == 1
    scores = values if is_unscaled else algebra.combined("mul", values, module.t)
    dst = reduction.end_of_index(index, dim_size)
    if scores is None or not scores.reaches(dst):
        return None
    inputs.cell.consumed = True
    return scores.softmax_sum(values.expr, dst, upcast_by_autocast(scores))
