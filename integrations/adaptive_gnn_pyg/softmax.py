"""``utils.softmax``, which also takes scores that are still lazy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.utils import _softmax

from adaptive_gnn.capture import reduction
from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle
from adaptive_gnn.capture.lazy import attention
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import upcast_by_autocast
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg import stock
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.rebinding import scriptable


def softmax(
    _: Any, src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Tensor:
    # On a familiar graph the kernels replace so many launches that they win at any size.
    if (
        type(src) is Tensor
        and -src.dim() <= dim < src.dim()
        and not policy.is_large(src, src.shape[dim], src.numel())
        and not policy.is_familiar(stock.check_for_stock(index, num_nodes))
    ):
        raise Bypassed("small input")
    message = reduction.along(lazy.held(src), dim)
    if message is None:
        src = lazy.plain(src, f"softmax along dimension {dim}")
    if index is None and ptr is None:
        raise Declined
    # Given both, stock code uses ptr. A layer's index says the same, and is what it gathered by.
    by_offsets = ptr is not None and (message is None or index is None)
    ids, size = unwrap(ptr if by_offsets else index), num_nodes if ptr is None else None
    count = reduction.rows_to_reduce(src, ids, dim, message, size)
    if ptr is not None and dim not in (0, -src.dim()):
        raise Declined("ptr along a dimension other than the first")
    if by_offsets:
        dst = reduction.onto_offsets(ids, count, lambda end: end)
    else:
        dst = reduction.end_of_index(ids, size, count, message)
    if dim in (0, -src.dim()) and (out := attention.softmax(src, dst, ptr is not None)) is not None:
        return out
    scores = reduction.message_for("softmax", src, dim, lazy.elementwise(src, "softmax"), dst)
    return scores.softmax(dst, upcast_by_autocast(scores), masked_rows_are_zero=ptr is not None)


def _recorded_softmax(
    original: Callable[..., Any],
    src: Any,
    index: Any = None,
    ptr: Any = None,
    num_nodes: Any = None,
    dim: int = 0,
) -> Any:
    from adaptive_gnn.capture import fx_marks

    if (
        ptr is not None
        or index_obstacle(index)
        or features_obstacle(src, index)
        or not isinstance(num_nodes, int)  # finding it may end the graph
        or dim not in (0, -src.dim())
    ):
        return original(src, index, ptr, num_nodes, dim)
    details = (src, index, num_nodes, dim, "softmax", "none")
    return fx_marks.marked(lambda x: original(x, index, None, num_nodes, dim), *details)


SEAMS = (scriptable(_softmax, "softmax", softmax, compiled=_recorded_softmax),)
