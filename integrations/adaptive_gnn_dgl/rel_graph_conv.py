"""``RelGraphConv`` with no message per edge and no loop over relations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl.nn.pytorch import TypedLinear, conv
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.ownership import has_module_hooks, runs_own
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.graph import records
from adaptive_gnn.graph.pairs import Pairs, pairs_of
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.ir.reducers import SUM
from adaptive_gnn.layers.rgcn import transform_neighbours
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import bypass, core
from adaptive_gnn_dgl.joint import as_operator
from adaptive_gnn_dgl.operands import is_dense
from adaptive_gnn_dgl.relations import relation_of


def _is_unobserved(layer: Any, g: Any) -> bool:
    """Nobody would miss the calls that we leave out."""
    linear = layer.linear_r
    return (
        runs_own(layer, conv.RelGraphConv, "message")
        and runs_own(linear, TypedLinear, "forward")
        and not has_module_hooks(linear)
        and core.calls_ours(g, (core.UPDATE_ALL,))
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
        and is_dense(x, (rows["u"], linear.in_size), device, (dtype,))
        and is_dense(etypes, (rows["e"],), device, INDEX_DTYPES)
        and (norm is None or is_dense(norm, (rows["e"], 1), device, (dtype,)))
        and not torch.is_autocast_enabled(device.type)
        and not device_obstacle(device)
    )
    if not is_plain or (linear.num_types < policy.MANY_RELATIONS and bypass.takes(relation, x)):
        return None
    types = records.lookup(etypes).ids
    if not types.fits(linear.num_types) or (presorted and not types.ascending):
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
    rows = transform_neighbours(pairs, SUM, feat, matrices, weight)
    h = as_operator(convolve(pairs.outward, SUM, rows))
    if layer.layer_norm:
        h = layer.layer_norm_weight(h)
    if layer.bias:
        h = h + layer.h_bias
    if layer.self_loop:
        h = h + feat[: pairs.outward.num_dst] @ layer.loop_weight
    return layer.dropout(layer.activation(h) if layer.activation else h)


SEAMS = [Seam(conv.RelGraphConv, "forward", _forward)]
