"""GraphSAGE and its kin: ``lin(reduce(weight * x)) + lin_root(x_root)``."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers.linear import Affine, affine_of
from adaptive_gnn.ops.autograd import for_saving, wants_gradient
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.ops.edges import AnyEdges
from adaptive_gnn.ops.unprepared import Unprepared
from adaptive_gnn.planning import policy

_CALLS_TO_WATCH = 2
"""What watching the silent nodes costs the host of a GPU, in sums."""


def _projected(
    edges: AnyEdges, reduce: Reducer, x: Tensor, near: Affine, root_matrix: Tensor
) -> Tensor | None:
    """None unless that order is the cheaper one, and keeps out of the matrix's gradient what
    stock's does: the NaN of a node that sends nothing, which a gradient of zero would pass on."""
    (matrix, bias), sizes = near, (edges.rows("e"), edges.rows("v"))
    is_learnt = wants_gradient((matrix,))
    more_calls = _CALLS_TO_WATCH if is_learnt else 0
    if not (policy.projects_first(x, matrix, sizes, False, more_calls) and may_reorder(x, matrix)):
        return None
    are_finite = edges.watch_silent_nodes(x) if is_learnt else None
    is_uniform = root_matrix.dtype == x.dtype and (
        bias is None or (bias.dtype == x.dtype and bias.device == x.device)
    )
    if is_uniform and policy.projects_together(matrix):
        projected, root = linear(x, torch.cat([matrix, root_matrix])).chunk(2, 1)
        out = edges.convolve(reduce, projected, root=root, bias=bias)
    else:
        root = linear(x, root_matrix, bias)
        out = edges.convolve(reduce, linear(x, matrix), root=root)
    return out if are_finite is None or are_finite() else None


def sage(
    edges: AnyEdges | Unprepared,
    reduce: Reducer,
    x: Tensor,
    weight: Tensor | None,
    lin: Any,
    x_root: Any,
    lin_root: Any,
) -> Tensor:
    """To project first is to save all of ``x``, and to let every row of it reach the matrix's
    gradient. So that is done only where stock code does both for the root's matrix."""
    near = affine_of(lin, x)
    own = None if near is None or x_root is None else affine_of(lin_root, x_root)
    is_learnt = weight is not None and weight.requires_grad
    is_prepared = not isinstance(edges, Unprepared)
    reads_x = is_prepared and (is_learnt or (not reduce.is_linear and x.requires_grad))
    if near is None or own is None or own[1] is not None or own[0].shape[0] != near[0].shape[0]:
        out: Tensor = lin(edges.convolve(reduce, for_saving(x, reads_x), weight))
        return out if x_root is None else out + lin_root(x_root)

    (matrix, bias), root_matrix = near, own[0]
    is_saved_anyway = x is x_root and root_matrix.requires_grad
    if (
        not isinstance(edges, Unprepared)
        and weight is None  # signed weights may take differences, which TF32 would round away first
        and x is x_root
        and reduce.is_linear
        and (is_saved_anyway or not wants_gradient((matrix,)))
        and (projected := _projected(edges, reduce, x, near, root_matrix)) is not None
    ):
        return projected
    summed = edges.convolve(reduce, for_saving(x, reads_x and not is_saved_anyway), weight)
    out = linear(summed, matrix, bias)
    if out.dtype == x_root.dtype == root_matrix.dtype:  # autocast does not reach in-place calls
        return out.addmm_(x_root, root_matrix.t())
    return out + linear(x_root, root_matrix)
