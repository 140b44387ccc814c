"""Whether a layer is exactly PyG's own, so that nobody misses the calls that we leave out."""

from __future__ import annotations

import sys
from typing import Any

from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.utils import _softmax

from adaptive_gnn.capture.ownership import has_module_hooks, home
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import MAX, MEAN, MIN, SUM, Reducer

_REDUCERS = {
    aggr.SumAggregation: SUM,
    aggr.MeanAggregation: MEAN,
    aggr.MaxAggregation: MAX,
    aggr.MinAggregation: MIN,
}
_METHODS = ("propagate", "message", "aggregate", "update")
_HELPERS = ("collect", "_collect", "_lift", "_index_select")


def _are_own(module: Any, names: tuple[str, ...], base: Any) -> bool:
    """PyG generates ``propagate`` in a module that is named after the layer's."""
    kind, state = type(module), module.__dict__
    homes = (kind.__module__, base.__module__)
    for name in names:
        method = getattr(kind, name)
        # Switching `explain` off leaves the class's own `propagate` bound on the instance.
        if name in state and not (name == "propagate" and _is_bound(state[name], method, module)):
            return False
        if not home(method).startswith(homes):
            return False
    return True


def _is_bound(value: Any, method: Any, module: Any) -> bool:
    return not mode.is_compiling() and value == method.__get__(module)


def plain_reducer(module: Any) -> Reducer | None:
    """Of an aggregation module that does nothing else."""
    reduce = _REDUCERS.get(type(module))
    if reduce is None or has_module_hooks(module):
        return None
    return reduce if _are_own(module, ("forward", "reduce"), aggr.Aggregation) else None


def reducer_of(layer: Any, kind: Any) -> Reducer | None:
    """The :func:`plain_reducer` of a layer whose ``propagate`` is PyG's, and is not watched."""
    if type(layer) is not kind:
        return None
    state = layer.__dict__
    for name in _HELPERS:
        if name in state:
            return None
    if (
        layer._explain
        or layer._decomposed_layers != 1
        or layer.node_dim not in (-2, 0)
        or len(layer._propagate_forward_pre_hooks)
        or len(layer._propagate_forward_hooks)
        or len(layer._message_forward_pre_hooks)
        or len(layer._message_forward_hooks)
        or len(layer._aggregate_forward_pre_hooks)
        or len(layer._aggregate_forward_hooks)
        or not _are_own(layer, _METHODS, MessagePassing)
    ):
        return None
    return plain_reducer(layer._modules.get("aggr_module"))


def scores_as_stock(layer: Any) -> bool:
    """For an attention layer."""
    return (
        not (len(layer._edge_update_forward_pre_hooks) or len(layer._edge_update_forward_hooks))
        and _are_own(layer, ("edge_updater", "edge_update"), MessagePassing)
        and home(sys.modules[type(layer).__module__].softmax) == _softmax.__name__
        and layer.flow == "source_to_target"
        and layer.node_dim == 0
        and isinstance(layer.dropout, (int, float))
        and 0 <= layer.dropout <= 1
    )
