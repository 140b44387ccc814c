"""``MessagePassing.aggregate``: names a bad destination, and goes straight to ``scatter``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.nn import MessagePassing

from adaptive_gnn.capture.eligibility import index_obstacle
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import OutOfBounds
from adaptive_gnn_pyg import softmax_aggregation, stock
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.layers.unobserved import plain_reducer
from adaptive_gnn_pyg.rebinding import scriptable
from adaptive_gnn_pyg.scatter import SCATTER


def _check_destinations(index: Tensor, dim_size: int) -> None:
    """Callers match on PyG's sentence about an id that is too large."""
    ids = records.lookup(index).ids
    try:
        ids.check(dim_size, "'edge_index'")
    except OutOfBounds as error:
        if (least := ids.highest + 1) > dim_size:
            sentence = (
                f"Encountered invalid 'dim_size' (got '{dim_size}' but expected >= '{least}')"
            )
            error.args = (f"{sentence}. {error}",)
        raise error from None


def aggregate(
    original: Callable[..., Any],
    layer: Any,
    inputs: Any,
    index: Any,
    ptr: Any = None,
    dim_size: Any = None,
) -> Any:
    is_plain = ptr is None and type(index) is Tensor and isinstance(dim_size, int)
    module = layer._modules.get("aggr_module")
    try:
        # The layers of Python in between cost a small graph as much as the patch adds to it.
        if is_plain and (reduce := plain_reducer(module)):
            return SCATTER.replacement(inputs, index, layer.node_dim, dim_size, reduce.name)
        if is_plain and type(inputs) is lazy.Lazy:
            out = softmax_aggregation.fused(module, inputs, index, layer.node_dim, dim_size)
            if out is not None:
                return out
        stock.check_for_stock(index, dim_size)
        return original(layer, inputs, index, ptr, dim_size)
    except (IndexError, ValueError, RuntimeError) as error:
        plain = unwrap(index)
        cause = error if isinstance(error, OutOfBounds) else error.__cause__
        is_readable = dim_size is not None and not index_obstacle(plain)
        if is_readable and (plain.is_cpu or isinstance(cause, OutOfBounds)):
            _check_destinations(plain, dim_size)
        if isinstance(cause, OutOfBounds):
            raise cause from None
        raise


SEAMS = (scriptable(MessagePassing, "aggregate", aggregate),)
