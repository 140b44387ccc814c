"""``GraphConv`` with its normalisation worked out once per graph, and applied at the least cost."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from dgl import ops
from dgl.nn.pytorch import conv
from torch import Tensor

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, Operator, Shape, describe
from adaptive_gnn.ops.autograd import apply
from adaptive_gnn_dgl import bypass, core, degrees, operands
from adaptive_gnn_dgl.joint import as_operator
from adaptive_gnn_dgl.relations import Relation, relation_of

_FOLDED_BELOW_DEGREE = 16
"""From here on, a factor per edge costs more than another pass over the nodes."""


def _factors(g: Any, relation: Relation, like: Tensor) -> list[Tensor]:
    """One over the root of the degree, for the sources and for the destinations."""
    if like.dtype not in relation.factors:
        with building(like):
            counts = g.out_degrees(), g.in_degrees()
            factors = [publish(c.to(like.dtype).clamp_(min=1) ** -0.5) for c in counts]
            relation.factors[like.dtype] = factors
    return relation.factors[like.dtype]


@lru_cache(maxsize=256)
def _normalised_sum(shape: Shape, dtype: torch.dtype) -> Operator:
    inputs = Operand("u", shape, dtype), Operand("u", (), dtype), Operand("v", (), dtype)
    expr = ("mul", load(0), ("mul", load(1), load(2)))
    return describe(expr, inputs, shape, "v", "sum", shape, dtype)


def _propagate(g: Any, relation: Relation, x: Tensor) -> Tensor:
    left, right = _factors(g, relation, x)
    is_plain = type(x) is Tensor and x.dim() == 2  # an unusual weight can make it anything
    if is_plain and relation.rows["e"] < _FOLDED_BELOW_DEGREE * relation.rows["v"]:
        op = _normalised_sum(tuple(x.shape[1:]), x.dtype)
        return as_operator(apply(op, relation.graph, (x, left, right)))
    out: Tensor = ops.copy_u_sum(g, x * left[:, None]) * right[:, None]
    return out


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        if bias is not None and (weight.dim(), bias.dim(), bias.dtype) == (2, 1, x.dtype):
            return torch.addmm(bias, x, weight)
        x = x @ weight
    return x if bias is None else x + bias


def _has_dgls_methods(g: Any) -> bool:
    """Those that the layer's own code calls, and ours does not."""
    kind = type(g)
    return (
        kind.update_all is core.UPDATE_ALL.replacement
        and kind.in_degrees is degrees.IN_DEGREES.replacement
        and kind.out_degrees is degrees.OUT_DEGREES.replacement
        and vars(g).keys().isdisjoint(("update_all", "in_degrees", "out_degrees"))
    )


def _served(layer: Any, g: Any, x: Any) -> Relation | None:
    """Anything unusual or wrong takes the layer's own code, and gets its errors."""
    if layer._norm != "both" or type(x) is not Tensor or not core.frames_of(g):
        return None
    relation = relation_of(g._graph)
    is_plain = (
        _has_dgls_methods(g)
        and x.dim() == 2
        and x.layout is torch.strided
        and x.dtype in (torch.float32, torch.float64)
        and (x.shape[0], x.device) == (relation.rows["u"], relation.device)
        and not torch.is_autocast_enabled(x.device.type)
        and not operands.obstacle(x.device)
        and not bypass.takes_aggregation(relation, "copy_lhs", "sum", x)
    )
    if is_plain and (layer._allow_zero_in_degree or degrees.reaches_every_node(g)):
        return relation
    return None


def _forward(original: Callable[..., Tensor], layer: Any, *args: Any, **kwargs: Any) -> Any:
    relation = _served(layer, *args) if len(args) == 2 and not kwargs else None
    if relation is None:
        return degrees.unchecked_forward(original, layer, *args, **kwargs)
    (g, x), weight = args, layer.weight
    if weight is not None and layer._in_feats > layer._out_feats:
        if torch.is_grad_enabled() and weight.requires_grad:
            x = x.clone()  # DGL saves a scaled copy, so callers are free to edit their input
        x, weight = x @ weight, None
    x = _affine(_propagate(g, relation, x), weight, layer.bias)
    return x if layer._activation is None else layer._activation(x)


SEAMS = [Seam(conv.GraphConv, "forward", _forward)]
