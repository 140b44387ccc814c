"""Whether a layer and its inputs can be recorded as custom ops.

Each test reads the layer in a way that the compiler can follow, and so becomes a guard.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from adaptive_gnn.capture.module_hooks import has_module_hooks
from adaptive_gnn.device import availability, mode
from adaptive_gnn.graph.survey import INDEX_DTYPES
from adaptive_gnn.ir.operator import FLOATS
from adaptive_gnn.ops import conventions
from adaptive_gnn.ops.custom import Edges
from adaptive_gnn_pyg.layers.unobserved import _REDUCTIONS, affine_of, is_plain

_METHODS = ("propagate", "message", "aggregate", "update", "edge_updater", "edge_update")
_HOOKS = tuple(
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for when in ("_pre", "")
)


def _is_stock(module: Any, methods: tuple[str, ...]) -> bool:
    return all(
        name not in module.__dict__
        and getattr(type(module), name).__globals__["__name__"].startswith("torch_geometric.")
        for name in methods
    )


@mode.while_tracing
def has_our_ties(reduce: str, device: torch.device) -> bool:
    return reduce not in ("max", "min") or conventions.shares_ties(device)


@mode.while_tracing
def has_our_leaky_relu(device: torch.device) -> bool:
    return conventions.has_our_leaky_relu(device)


def reduction_of(layer: Any, kind: type[nn.MessagePassing]) -> str | None:
    """The aggregation of a layer that is exactly PyG's own and that nobody observes."""
    if type(layer) is not kind or layer._explain or layer._decomposed_layers != 1:
        return None
    if any(len(getattr(layer, hooks)) for hooks in _HOOKS):
        return None
    if not _is_stock(layer, _METHODS):
        return None
    module = layer.aggr_module
    reduce = _REDUCTIONS.get(type(module))
    if reduce is None or has_module_hooks(module):
        return None
    return reduce if _is_stock(module, ("forward", "reduce")) else None


def is_dense(tensor: Any) -> bool:
    is_ordinary = type(tensor) is Tensor or type(tensor) is torch.nn.Parameter
    return is_ordinary and tensor.layout is torch.strided


def is_index(index: Any, dims: int) -> bool:
    return (
        is_dense(index)
        and index.dtype in INDEX_DTYPES
        and index.dim() == dims
        and availability.has_kernels(index.device.type)
    )


def is_edge_index(edge_index: Any) -> bool:
    return is_index(edge_index, 2) and edge_index.shape[0] == 2


def is_features(x: Any, index: Tensor, dims: int | None = 2) -> bool:
    return (
        is_dense(x) and x.dtype in FLOATS and x.device == index.device and dims in (None, x.dim())
    )


def is_per_edge(values: Any, edge_index: Tensor, dims: int | None = 1) -> bool:
    return (
        is_features(values, edge_index, dims)
        and values.dim() > 0
        and values.shape[0] == edge_index.shape[1]
    )


def edges_of(
    layer: Any, edge_index: Tensor, num_src: Any, num_dst: Any, looped: bool = False
) -> Edges:
    form = ("" if layer.flow == "source_to_target" else "-") + ("looped" if looped else "plain")
    loops = min(num_src, num_dst) if looped else 0
    return Edges(edge_index, [num_src, num_dst, edge_index.shape[1] + loops], form)


def reorderable(module: Any, x: Tensor) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a linear module that may change places with another linear map."""
    if torch.is_autocast_enabled(x.device.type) or torch.are_deterministic_algorithms_enabled():
        return None
    affine = affine_of(module, x) if is_plain(module) else None
    is_exact = x.dtype in (torch.float32, torch.float64)
    return affine if affine is not None and is_exact and affine[0].dtype == x.dtype else None


def sides(layer: Any, x: Any, edge_index: Any, size: Any) -> tuple[Tensor, Any, Any] | None:
    """The features of the sources, those of the destinations if any, and the number of these."""
    if not is_edge_index(edge_index) or layer.node_dim not in (0, -2):
        return None
    x_src = x_dst = x
    if isinstance(x, (tuple, list)):
        if len(x) != 2 or layer.flow != "source_to_target":
            return None
        x_src, x_dst = x
    if not is_features(x_src, edge_index) or not (x_dst is None or is_features(x_dst, edge_index)):
        return None
    num_dst = (x_src if x_dst is None else x_dst).shape[0]
    if size is not None:
        if len(size) != 2 or not (isinstance(size[0], int) and isinstance(size[1], int)):
            return None
        num_dst = size[1] if x_dst is None else num_dst
        if size[0] != x_src.shape[0] or size[1] != num_dst:
            return None
    return x_src, x_dst, num_dst
