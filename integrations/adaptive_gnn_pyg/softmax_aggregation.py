"""``SoftmaxAggregation``, the default of ``GENConv``, with no weight stored per edge."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor
from torch_geometric.nn.aggr import Aggregation, SoftmaxAggregation

from adaptive_gnn.capture import reduction
from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle, padding_obstacle
from adaptive_gnn.capture.lazy import algebra
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import upcast_by_autocast
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.capture.ownership import has_module_hooks, home

_HOMES = {"forward": SoftmaxAggregation.__module__, "reduce": Aggregation.__module__}


def _is_plain(module: Any) -> bool:
    return (
        type(module) is SoftmaxAggregation
        and not module.semi_grad
        and not has_module_hooks(module)
        and all(home(getattr(module, name)) == place for name, place in _HOMES.items())
    )


def _scores(values: Message, t: Any) -> Message | None:
    return values if isinstance(t, int | float) and t == 1 else algebra.combined("mul", values, t)


def fused(module: Any, inputs: Any, index: Tensor, dim: int, dim_size: int) -> Tensor | None:
    """The aggregation of lazy ``inputs`` as one operator. None leaves the call to the module."""
    values = (
        reduction.along(lazy.elementwise(inputs, "softmax"), dim) if _is_plain(module) else None
    )
    if values is None or index_obstacle(index, may_refill=True) or len(index) != values.shape[dim]:
        return None
    if features_obstacle(values.terms[0].tensor, index) or padding_obstacle(index, dim_size):
        return None
    if module.channels != 1 and len(values.shape) != 2:
        return None
    t, dst = module.t, reduction.end_of_index(index, dim_size, len(index))
    scores = _scores(values, t)
    if scores is None or not scores.reaches(dst):
        return None
    dtype = upcast_by_autocast(scores)

    def weighted_sum(values: Message, t: Any) -> Tensor:
        scores = _scores(values, t)
        assert scores is not None
        return scores.softmax_sum(values.expr, dst, dtype)

    if values.origin is None:
        return scores.softmax_sum(values.expr, dst, dtype)
    if isinstance(t, Tensor):
        return values.origin.fuse(weighted_sum, values, t, is_linear=False)
    return values.origin.fuse(partial(weighted_sum, t=t), values, is_linear=False)
