"""``MessagePassing``'s gather of ``x_i`` and ``x_j``, which becomes lazy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.nn import (
    Aggregation,
    GATConv,
    GATv2Conv,
    GCNConv,
    Linear,
    MessagePassing,
    TransformerConv,
)

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import functions
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.graph import cache
from adaptive_gnn.graph.ids import out_of_bounds
from adaptive_gnn_pyg import bypass, eligibility, hooks, sightings
from adaptive_gnn_pyg.rebinding import scriptable

functions.register()

_COORDINATES = 3
_PROJECT_FIRST = (GCNConv, GATConv, GATv2Conv, TransformerConv)
"""These gather from their own intermediate results, which no caller can edit."""
_OWN_PARTS = (Linear, Aggregation, type(None))


def _check_range(known: cache.Known, size: int) -> None:
    """Callers match on PyG's sentences, and on PyTorch's "out of bounds"."""
    bad = known.ids.outside(size)
    if bad is None:
        return
    if bad < 0:
        found = f"negative indices in 'edge_index' (got {bad})"
    else:
        found = f"indices in 'edge_index' that are larger than {size - 1} (got {bad})"
    raise IndexError(
        f"Found {found}. Please ensure that all indices in 'edge_index' point to valid indices in "
        f"the interval [0, {size}) in your node feature matrix and try again. "
        + out_of_bounds("'edge_index'", bad, size)
    )


def _is_from_pyg(part: Any) -> bool:
    return str(getattr(part, "__module__", "")).startswith("torch_geometric.")


def _copies(layer: Any) -> str:
    """Users' own code may edit an operand, or keep a message, before the message is reduced."""
    parts = (type(layer), layer.message, layer.edge_update, layer.aggregate, layer.update)
    aggregation = layer._modules.get("aggr_module")
    if not all(map(_is_from_pyg, parts)) or (aggregation and hooks.runs_users_code(aggregation)):
        return "always"
    children = layer._modules.values()
    if type(layer) in _PROJECT_FIRST and all(isinstance(c, _OWN_PARTS) for c in children):
        return "never"
    return "for backward"


def _is_worth_deferring(copies: str, rows: int, num_edges: int, work: int) -> bool:
    """Not if copying the table would cost more than gathering, nor for users' coordinates and
    scores, which save little and whose gradients are often asked for."""
    return rows <= 2 * num_edges and (copies != "always" or work > _COORDINATES * num_edges)


def _index_select_safe(original: Callable[..., Any], layer: Any, src: Any, index: Any) -> Any:
    kind, plain, axis = type(layer), eligibility.unwrap(index), layer.node_dim
    src = lazy.plain(src, "a gather")
    if not (
        isinstance(src, Tensor) and isinstance(plain, Tensor) and -src.dim() <= axis < src.dim()
    ):
        reporting.fall_back(kind.__name__, f"the features are no tensor with a dimension {axis}")
        return original(layer, src, index)
    rows, count = src.shape[axis], plain.numel()
    work = src.numel() // (rows or 1) * count
    if not bypass.is_large(src, count, work):
        seen = sightings.sight(plain)
        if not bypass.repays_reuse(seen, src, count, work):
            if seen is not None:
                seen.count += 1
                if (
                    not plain.is_cpu
                    and seen.bound(plain) > rows
                    and not eligibility.index_obstacle(plain)
                ):
                    _check_range(cache.lookup(plain), rows)
            bypass.note(kind.__name__)
            return original(layer, src, index)

    reason = eligibility.index_obstacle(plain)
    if reason is None:
        _check_range(known := cache.lookup(plain), rows)
        reason = eligibility.features_obstacle(src, plain)
    if reason is not None:
        reporting.fall_back(kind.__name__, reason)
        return original(layer, src, index)
    bypass.pass_on_familiarity(plain, known)
    copies, source = _copies(layer), (src, axis % src.dim(), (known, rows), kind.__name__)
    if hooks.sees_messages(layer):
        bypass.note(kind.__name__, "messages are built for a hook")
    elif copies == "never" or _is_worth_deferring(copies, rows, count, work):
        is_shown = copies == "always" or hooks.runs_users_code(layer)
        return lazy.defer(Message.of_rows(*source, copies, is_shown))
    return Message.of_rows(*source).evaluate()


_GATHER = scriptable(MessagePassing, "_index_select_safe", _index_select_safe)
SEAMS = (_GATHER,)
