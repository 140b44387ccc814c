"""``RelGraphConv`` with no message per edge and no loop over relations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl.nn.pytorch import TypedLinear, conv
from torch import Tensor

from adaptive_gnn.capture.module_hooks import has_module_hooks
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.graph import cache
from adaptive_gnn.graph.pairs import Pairs, pairs_of
from adaptive_gnn.graph.survey import INDEX_DTYPES
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.ops.typed import transform_neighbours
from adaptive_gnn_dgl import bypass, core, operands
from adaptive_gnn_dgl.joint import as_operator
from adaptive_gnn_dgl.relations import relation_of

MANY_RELATIONS = 8
"""From here on, the loop over relations costs more than our preparation on any graph."""


def _is_dgls(owner: Any, kind: type, name: str) -> bool:
    home = getattr(getattr(kind, name), "__globals__", {}).get("__name__")
    return type(owner) is kind and name not in vars(owner) and home == kind.__module__


def _is_unobserved(layer: Any, g: Any) -> bool:
    """Nobody would miss the calls that we leave out."""
    linear = layer.linear_r
    return (
        _is_dgls(layer, conv.RelGraphConv, "message")
        and _is_dgls(linear, TypedLinear, "forward")
        and not has_module_hooks(linear)
        and type(g).update_all is core.UPDATE_ALL.replacement
        and "update_all" not in vars(g)
    )


def _is_dense(value: Any, shape: tuple[int, ...], dtypes: Any, device: torch.device) -> bool:
    return (
        type(value) in PLAIN_TYPES
        and value.layout is torch.strided
        and (value.shape, value.device) == (shape, device)
        and value.dtype in dtypes
    )


def _served(layer: Any, g: Any, x: Any, etypes: Any, norm: Any, presorted: bool) -> Pairs | None:
    """Anything unusual or wrong takes the layer's own code, and gets its errors."""
    relation, linear = relation_of(g._graph), layer.linear_r
    rows, device, dtype = relation.rows, relation.device, linear.W.dtype
    is_plain = (
        rows["e"] > 0
        and linear.W.numel() > 0
        and linear.W.device == device
        and dtype in (torch.float32, torch.float64)
        and _is_dense(x, (rows["u"], linear.in_size), (dtype,), device)
        and _is_dense(etypes, (rows["e"],), INDEX_DTYPES, device)
        and (norm is None or _is_dense(norm, (rows["e"], 1), (dtype,), device))
        and not torch.is_autocast_enabled(device.type)
        and not operands.obstacle(device)
    )
    if not is_plain or (linear.num_types < MANY_RELATIONS and bypass.takes(relation, x)):
        return None
    types = cache.lookup(etypes).ids
    if types.outside(linear.num_types) is not None or (presorted and not types.ascending):
        return None
    return pairs_of(relation.graph, types, linear.num_types)


def _forward(
    original: Callable[..., Tensor],
    layer: Any,
    g: Any,
    feat: Any,
    etypes: Any,
    norm: Any = None,
    *,
    presorted: bool = False,
) -> Any:
    pairs, frames = None, core.frames_of(g)
    if frames and _is_unobserved(layer, g):
        weight = frames[2].get("norm") if norm is None else norm  # DGL reads the graph's own too
        pairs = _served(layer, g, feat, etypes, weight, presorted)
    if pairs is None:
        return original(layer, g, feat, etypes, norm, presorted=presorted)

    layer.presorted, linear = presorted, layer.linear_r
    matrices = linear.get_weight()
    if linear.regularizer == "bdd":
        matrices = matrices.view(linear.num_types, -1, linear.submat_in, linear.submat_out)
    weight = None if weight is None else weight.squeeze(1)
    rows = transform_neighbours(pairs, "sum", feat, matrices, weight)
    h = as_operator(convolve(pairs.outward, "sum", rows))
    if layer.layer_norm:
        h = layer.layer_norm_weight(h)
    if layer.bias:
        h = h + layer.h_bias
    if layer.self_loop:
        h = h + feat[: pairs.outward.num_dst] @ layer.loop_weight
    return layer.dropout(layer.activation(h) if layer.activation else h)


SEAMS = [Seam(conv.RelGraphConv, "forward", _forward)]
