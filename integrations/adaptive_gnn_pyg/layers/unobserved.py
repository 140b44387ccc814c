"""Whether a layer is exactly PyG's own, so that nobody misses the calls that we leave out."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.nn.conv import gat_conv, gatv2_conv, transformer_conv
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
# The compiler cannot read `sys.modules`, which changes while it looks.
_SCORED_IN = {
    gat_conv.GATConv: gat_conv,
    gatv2_conv.GATv2Conv: gatv2_conv,
    transformer_conv.TransformerConv: transformer_conv,
}
_HELPERS = ("collect", "_collect", "_lift", "_index_select")


class _Methods:
    """Some methods of a framework's class, whose calls we leave out."""

    def __init__(self, base: type, *names: str) -> None:
        self._base, self._names, self._of = base, names, attrgetter(*names)
        self._approved: dict[type, Any] = {}

    def are_own(self, module: Any) -> bool:
        """Whether they are PyG's, whose ``propagate`` lies in a module named after the layer's."""
        kind, state, is_compiling = type(module), module.__dict__, mode.is_compiling()
        for name in self._names:
            # Switching `explain` off leaves the class's own `propagate` bound on the instance.
            if name in state and (
                is_compiling or name != "propagate" or state[name] != kind.propagate.__get__(module)
            ):
                return False
        if not is_compiling and self._approved.get(kind) == self._of(kind):
            return True
        for name in self._names:
            if not home(getattr(kind, name)).startswith((kind.__module__, self._base.__module__)):
                return False
        if not is_compiling:
            self._approved[kind] = self._of(kind)
        return True


_AGGREGATING = _Methods(aggr.Aggregation, "forward", "reduce")
_PROPAGATING = _Methods(MessagePassing, "propagate", "message", "aggregate", "update")
_SCORING = _Methods(MessagePassing, "edge_updater", "edge_update")


def plain_reducer(module: Any) -> Reducer | None:
    """Of an aggregation module that does nothing else."""
    reduce = _REDUCERS.get(type(module))
    if reduce is None or has_module_hooks(module):
        return None
    return reduce if _AGGREGATING.are_own(module) else None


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
        or not _PROPAGATING.are_own(layer)
    ):
        return None
    return plain_reducer(layer._modules.get("aggr_module"))


def scores_as_stock(layer: Any) -> bool:
    """For an attention layer."""
    return (
        not (len(layer._edge_update_forward_pre_hooks) or len(layer._edge_update_forward_hooks))
        and _SCORING.are_own(layer)
        and home(_SCORED_IN[type(layer)].softmax) == _softmax.__name__
        and layer.flow == "source_to_target"
        and layer.node_dim == 0
        and isinstance(layer.dropout, (int, float))
        and 0 <= layer.dropout <= 1
    )
