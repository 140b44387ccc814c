"""GCN: ``D^-1/2 A D^-1/2 x W + bias``."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.ir.reducers import NONE, SUM, Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.ops.edges import AnyEdges
from adaptive_gnn.planning import policy


def normalised(edges: AnyEdges, weight: Tensor, loops: float | None) -> tuple[AnyEdges, Tensor]:
    """Divides each weight by the roots of its ends' weighted in-degrees.

    A node without a loop first gets one with the weight ``loops``, if that is given.
    """
    if loops is not None:
        edges = edges.looped()
        weight = edges.joined(weight, edges.on_loops(weight, loops))
    factor = edges.apply("a", (weight,), "e", SUM, weight.dtype).pow(-0.5)
    factor = factor.masked_fill(factor == torch.inf, 0)
    return edges, edges.apply("a * b * c", (factor, weight, factor), "uev", NONE, weight.dtype)


def propagated(
    edges: AnyEdges,
    reduce: Reducer,
    projected: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """The layer after its linear map. ``dtype`` is its input's, which stock code normalises in."""
    return edges.convolve(
        reduce, projected, weight, bias=bias, dtype=dtype if reduce.factors else None
    )


def gcn(
    edges: AnyEdges,
    reduce: Reducer,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    weight: Tensor | None = None,
    sums_first: bool = False,
) -> Tensor:
    """``reduce`` is a normalised sum, or a plain one if ``weight`` is normalised already.

    Unless stock code ``sums_first``, the cheaper order is taken where that is safe.
    """
    # A NaN in the gradient of an empty row never reaches the matrix in stock's order.
    sums_first = sums_first or (
        weight is None
        and (bias is None or bias.dtype == x.dtype)
        and (reduce.replaces_loops or not wants_gradient((matrix,)))
        and not policy.projects_first(x, matrix, (edges.rows("e"), edges.rows("v")), True)
        and may_reorder(x, matrix)
    )
    if sums_first:
        return linear(edges.convolve(reduce, x), matrix, bias)
    return propagated(edges, reduce, linear(x, matrix), weight, bias, x.dtype)
