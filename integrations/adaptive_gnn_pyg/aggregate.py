"""``MessagePassing.aggregate``: names a bad destination, and goes straight to ``scatter``."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr

from adaptive_gnn.lazy import cost
from adaptive_gnn.lazy.tensor import Lazy
from adaptive_gnn.structure import cache
from adaptive_gnn_pyg import eligibility, reduction, softmax_aggregation
from adaptive_gnn_pyg.layers.unobserved import plain_reduction
from adaptive_gnn_pyg.rebinding import Seam
from adaptive_gnn_pyg.scatter import scatter

_REPEATING = (
    aggr.MultiAggregation,
    aggr.DegreeScalerAggregation,
    aggr.StdAggregation,
    aggr.VarAggregation,
)


def _stored_if_cheaper(module: Any, inputs: Lazy) -> Tensor:
    message = inputs.pending() if isinstance(module, _REPEATING) else None
    if message is not None and cost.is_costly_to_repeat(message):
        return inputs.plain("several reductions")
    return inputs


def aggregate(layer: Any, inputs: Any, index: Any, ptr: Any = None, dim_size: Any = None) -> Any:
    is_plain = ptr is None and type(index) is Tensor and type(dim_size) is int
    module = layer._modules.get("aggr_module")
    try:
        # The layers of Python in between cost a small graph as much as the patch adds to it.
        if is_plain and (reduce := plain_reduction(module)):
            return scatter(inputs, index, layer.node_dim, dim_size, reduce)
        if is_plain and type(inputs) is Lazy:
            out = softmax_aggregation.fused(module, inputs, index, layer.node_dim, dim_size)
            if out is not None:
                return out
            inputs = _stored_if_cheaper(module, inputs)
        reduction.check_for_stock(index, dim_size)
        return _AGGREGATE.original(layer, inputs, index, ptr, dim_size)
    except eligibility.BadIndex:
        raise
    except (IndexError, ValueError, RuntimeError) as error:
        if isinstance(error.__cause__, eligibility.BadIndex):
            raise error.__cause__ from None
        plain = eligibility.unwrap(index)
        if dim_size is not None and not eligibility.index_obstacle(plain) and plain.is_cpu:
            eligibility.check_range(cache.lookup(plain), dim_size)
        raise


_AGGREGATE = Seam(MessagePassing, "aggregate", aggregate)
SEAMS = (_AGGREGATE,)
