"""``MessagePassing``'s gather of ``x_i`` and ``x_j``, which becomes lazy."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric.nn import (
    Aggregation,
    GATConv,
    GATv2Conv,
    GCNConv,
    GINConv,
    GINEConv,
    Linear,
    MessagePassing,
    NNConv,
    TransformerConv,
)

from adaptive_gnn import reporting
from adaptive_gnn.capture.eligibility import (
    check_for_stock,
    features_obstacle,
    index_obstacle,
    padding_obstacle,
)
from adaptive_gnn.capture.lazy import functions
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import OutOfBounds
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg import hooks
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.rebinding import scriptable

functions.register()

_PROJECT_FIRST = (GCNConv, GATConv, GATv2Conv, TransformerConv)
"""These gather from their own intermediate results, which no caller can edit."""
_HIDE_MESSAGES = (GINConv, GINEConv, NNConv)
"""These give no message to the modules that they contain."""
_OWN_PARTS = (Linear, Aggregation, type(None))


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


def _gathered(layer: Any, src: Tensor, index: Tensor, axis: int) -> Tensor:
    name, rows, count = type(layer).__name__, src.shape[axis], index.numel()
    width = src.numel() // (rows or 1)
    if not policy.is_large(src, count, count * width):
        if usage := check_for_stock(index, rows, "'edge_index'"):
            policy.note_use(usage, id(layer))
        if not policy.repays_reuse(usage, src, count, count * width):
            raise Bypassed("small input", name)
    if reason := index_obstacle(index, may_refill=True) or padding_obstacle(index, rows):
        raise Declined(reason, name)
    known = records.lookup(index, may_refill=True)
    known.ids.check(rows, "'edge_index'")
    if reason := features_obstacle(src, index):
        raise Declined(reason, name)
    known.ids.usage.is_heavy |= policy.repays_following(src, count, count * width)
    copies, source = _copies(layer), (src, axis, (known, rows), name)
    if hooks.sees_messages(layer):
        reporting.fallback_calls[name, "messages are built for a hook"] += 1
    elif copies == "never" or policy.repays_deferring(rows, count, width, copies == "always"):
        is_shown = copies == "always" or hooks.runs_users_code(layer)
        if is_shown and copies == "for backward" and type(layer) not in _HIDE_MESSAGES:
            copies = "always"  # a module or a hook inside may keep a message
        return lazy.defer(Message.of_rows(*source, copies, is_shown))
    return Message.of_rows(*source).evaluate()


def _index_select_safe(_: Any, layer: Any, src: Any, index: Any) -> Any:
    src, index, axis = lazy.plain(src, "a gather"), unwrap(index), layer.node_dim
    if not (
        isinstance(src, Tensor) and isinstance(index, Tensor) and -src.dim() <= axis < src.dim()
    ):
        raise Declined(f"the features are no tensor with a dimension {axis}", type(layer).__name__)
    try:
        return _gathered(layer, src, index, axis % src.dim())
    except OutOfBounds as error:  # callers match on PyG's sentences
        bad, size = error.bad, src.shape[axis]
        found = "negative indices in 'edge_index'"
        found = found if bad < 0 else f"indices in 'edge_index' that are larger than {size - 1}"
        raise IndexError(
            f"Found {found} (got {bad}). Please ensure that all indices in 'edge_index' point to "
            f"valid indices in the interval [0, {size}) in your node feature matrix and try again. "
            f"{error}"
        ) from None


SEAMS = (scriptable(MessagePassing, "_index_select_safe", _index_select_safe),)
