"""GIN: ``net(reduce(x) + (1 + eps) * x_dst)``. GINE reduces ``relu(x + edge features)``."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers.linear import affine_of, stages_of, through
from adaptive_gnn.ops.autograd import for_saving
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.ops.edges import AnyEdges
from adaptive_gnn.ops.unprepared import Unprepared
from adaptive_gnn.planning import policy


def _projected(edges: AnyEdges, reduce: Reducer, x: Tensor, eps: Tensor, first: Any) -> Any:
    """The layer up to its network's first stage, if that narrows its input; otherwise None."""
    affine = affine_of(first, x)
    if affine is None:
        return None
    (matrix, bias), sizes = affine, (edges.rows("e"), edges.rows("v"))
    if not (policy.projects_first(x, matrix, sizes, False) and may_reorder(x, matrix)):
        return None
    if eps.dtype != x.dtype or (bias is not None and bias.dtype != x.dtype):
        return None
    projected = linear(for_saving(x, matrix.requires_grad and not eps.requires_grad), matrix)
    return edges.convolve(reduce, projected, eps=eps, bias=bias)


def gin(
    edges: AnyEdges | Unprepared,
    reduce: Reducer,
    x: Tensor,
    x_dst: Tensor | None,
    eps: Tensor,
    initial_eps: float,
    net: Any,
) -> Any:
    stages = stages_of(net)
    if x_dst is not x or not reduce.is_linear:
        reads_x = not reduce.is_linear and x.requires_grad
        out = edges.convolve(reduce, for_saving(x, reads_x))
        return through(stages, out if x_dst is None else out + (1 + eps) * x_dst)
    # Below -1 the layer takes a difference, which TF32 would round away first.
    if not isinstance(edges, Unprepared) and initial_eps >= -1:
        projected = _projected(edges, reduce, x, eps, stages[0])
        if projected is not None:
            return through(stages[1:], projected)
    return through(stages, edges.convolve(reduce, x, eps=eps))


def gine(
    edges: Unprepared,
    reduce: Reducer,
    x: Tensor,
    x_dst: Tensor | None,
    per_edge: Tensor,
    eps: Tensor,
    net: Any,
) -> Any:
    out = edges.convolve(reduce, x, eps=eps if x_dst is x else None, addend=per_edge)
    if x_dst is not x and x_dst is not None:
        out = out + (1 + eps) * x_dst
    return through(stages_of(net), out)
