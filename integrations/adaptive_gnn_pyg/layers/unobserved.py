"""Whether a layer is exactly PyG's own, so that nobody misses the calls that we leave out."""

from __future__ import annotations

from operator import attrgetter, itemgetter
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules
from torch_geometric.nn import Linear, MessagePassing, aggr

from adaptive_gnn.capture.module_hooks import has_module_hooks
from adaptive_gnn.ir.operator import PLAIN_TYPES

_REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}
_METHODS = ("propagate", "message", "aggregate", "update")
_SKIPPED = frozenset({*_METHODS, "collect", "_collect", "_lift", "_index_select"})
_AGGREGATION_METHODS = ("forward", "reduce")

_methods_of, _aggregation_methods_of = attrgetter(*_METHODS), attrgetter(*_AGGREGATION_METHODS)
_observers_of = itemgetter(
    "_explain",
    *(
        f"_{step}_forward{when}_hooks"
        for step in ("propagate", "message", "aggregate")
        for when in ("_pre", "")
    ),
)
_approved: dict[type, tuple[Any, ...]] = {}


def home(function: Any) -> str:
    """The module that defines a function, even one that ``functools.wraps`` has renamed."""
    name: str = getattr(function, "__globals__", {}).get("__name__", "")
    return name


def _are_own(kind: type, methods: tuple[Any, ...], base: type) -> bool:
    """PyG generates ``propagate`` in a module that is named after the layer's."""
    if _approved.get(kind) != methods:
        if not all(home(f).startswith((kind.__module__, base.__module__)) for f in methods):
            return False
        _approved[kind] = methods
    return True


def plain_reduction(module: Any) -> str | None:
    """``sum``, ``mean``, ``max`` or ``min`` for an aggregation module that does nothing else."""
    kind = type(module)
    reduce = _REDUCTIONS.get(kind)
    if (
        reduce
        and not has_module_hooks(module)
        and module.__dict__.keys().isdisjoint(_AGGREGATION_METHODS)
        and _are_own(kind, _aggregation_methods_of(kind), aggr.Aggregation)
    ):
        return reduce
    return None


def _was_only_explained(layer: Any) -> bool:
    """Switching ``explain`` off leaves the class's own ``propagate`` bound on the instance."""
    state = layer.__dict__
    is_alone = _SKIPPED.intersection(state) == {"propagate"}
    return is_alone and state["propagate"] == MethodType(type(layer).propagate, layer)


def reduction_of(layer: Any, kind: type) -> str | None:
    """The :func:`plain_reduction` of a layer whose ``propagate`` is PyG's, and is not watched."""
    state = layer.__dict__
    if (
        type(layer) is not kind
        or any(_observers_of(state))
        or state["_decomposed_layers"] != 1
        or state["node_dim"] not in (-2, 0)
        or not (state.keys().isdisjoint(_SKIPPED) or _was_only_explained(layer))
        or not _are_own(kind, _methods_of(kind), MessagePassing)
    ):
        return None
    return plain_reduction(state["_modules"].get("aggr_module"))


_OWN_FORWARD = {
    kind: kind.forward
    for kind in (Linear, torch.nn.Linear, torch.nn.Sequential)
    if home(kind.forward) == kind.__module__
}


def is_plain(module: Any) -> bool:
    """Whether calling a linear or sequential module would run its own ``forward`` and no more."""
    kind = type(module)
    return (
        kind in _OWN_FORWARD
        and kind.forward is _OWN_FORWARD[kind]
        and "forward" not in module.__dict__
        and not has_module_hooks(module)
    )


def _initialise(module: Any, x: Tensor) -> None:
    """Unless another hook could change the input first. A ``LazyLinear`` becomes a ``Linear``."""
    if len(module._forward_pre_hooks) == 1 and not modules._global_forward_pre_hooks:
        (hook,) = module._forward_pre_hooks.values()
        hook(module, (x,))


def affine_of(module: Any, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a plain linear module that fits ``x``.

    A lazy one is initialised, as its call would do: a checkpoint needs one route on both its runs.
    """
    kind = type(module)
    if kind is torch.nn.LazyLinear or (kind is Linear and "_hook" in module.__dict__):
        _initialise(module, x)
    if type(module) is not Linear and type(module) is not torch.nn.Linear:
        return None
    parameters = module._parameters
    if len(parameters) != 2 or not is_plain(module):
        return None
    weight, bias = parameters.get("weight"), parameters.get("bias", False)
    if not _is_ordinary(weight) or weight.dim() != 2 or x.dim() != 2:
        return None
    outputs, inputs = weight.shape
    if inputs != x.shape[1] or not outputs:
        return None
    if bias is None or (_is_ordinary(bias) and bias.shape == (outputs,)):
        return weight, bias
    return None


def _is_ordinary(tensor: Any) -> bool:
    return type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided
