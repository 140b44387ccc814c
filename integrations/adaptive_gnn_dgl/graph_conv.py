"""``GraphConv`` with its symmetric normalisation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl.nn.pytorch import conv
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.ir.reducers import NORMALISED_BY_SIDE
from adaptive_gnn.layers.gcn import gcn
from adaptive_gnn.ops.autograd import for_saving
from adaptive_gnn_dgl import bypass, core, degrees
from adaptive_gnn_dgl.operands import is_dense
from adaptive_gnn_dgl.relations import Relation, relation_of

SKIPPED = (core.UPDATE_ALL, degrees.IN_DEGREES, degrees.OUT_DEGREES)


def _served(layer: Any, g: Any, x: Any) -> Relation | None:
    """Anything unusual or wrong takes the layer's own code, and gets its errors."""
    if layer._norm != "both" or type(x) is not Tensor or x.dim() != 2 or not core.frames_of(g):
        return None
    if "parametrizations" in layer._modules:  # each read would run code
        return None
    relation, weight, bias = relation_of(g._graph), layer.weight, layer.bias
    device, dtypes = relation.device, (x.dtype,)
    outputs = x.shape[1] if weight is None else layer._out_feats
    is_plain = (
        core.calls_ours(g, SKIPPED)
        and is_dense(x, (relation.rows["u"], x.shape[1]), device, (torch.float32, torch.float64))
        and (weight is None or is_dense(weight, (x.shape[1], outputs), device, dtypes))
        and (bias is None or is_dense(bias, (outputs,), device, dtypes))
        and not torch.is_autocast_enabled(device.type)
        and not device_obstacle(device)
        and not bypass.takes_aggregation(relation, "copy_lhs", "sum", x)
        and not bypass.takes_wide_sum(relation, min(x.shape[1], outputs), x)
    )
    if is_plain and (layer._allow_zero_in_degree or degrees.reaches_every_node(g)):
        return relation
    return None


def _forward(original: Callable[..., Tensor], layer: Any, *args: Any, **kwargs: Any) -> Any:
    relation = _served(layer, *args) if len(args) == 2 and not kwargs else None
    if relation is None:
        return degrees.unchecked_forward(original, layer, *args, **kwargs)
    x, weight, edges = args[1], layer.weight, relation.edges
    if weight is None:
        x = edges.convolve(NORMALISED_BY_SIDE, x, bias=layer.bias)
    else:
        sums_first = layer._in_feats <= layer._out_feats
        x = for_saving(x, weight.requires_grad and not sums_first)  # DGL saves a scaled copy
        x = gcn(edges, NORMALISED_BY_SIDE, x, weight.t(), layer.bias, None, sums_first)
    return x if layer._activation is None else layer._activation(x)


FORWARD = Seam(conv.GraphConv, "forward", _forward)
SEAMS = [FORWARD]
