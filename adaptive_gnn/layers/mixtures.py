"""NNConv, GMM and FeaSt, in which each edge has its own mixture of a few matrices.

``sum over edges and k of shares[e, k] * x[u] @ matrices[k]`` needs its products only on the nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.tensor import plain
from adaptive_gnn.device import mode
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ir.reducers import NONE, SUM, Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers.linear import Affine, affine_of, through
from adaptive_gnn.ops.autograd import for_saving
from adaptive_gnn.ops.edges import AnyEdges
from adaptive_gnn.planning import policy


def has_edges(edges: AnyEdges, side: str, device: torch.device) -> Tensor:
    """A column for the nodes of a side. Stock code's products never see the others, so a NaN in
    their features or gradients has to be kept from a matrix's gradient."""
    ones = torch.ones((edges.rows("e"), 1), dtype=torch.float32, device=device)
    return edges.apply("a", (ones,), "e", SUM, ones.dtype, onto=side) > 0


def mix(edges: AnyEdges, reduce: Reducer, shares: Tensor, projected: Tensor) -> Tensor:
    """Of ``[edges, count]`` and ``[sources, count, outputs]``."""
    (_, count, outputs), dtype = projected.shape, torch.promote_types(shares.dtype, projected.dtype)
    operands, shapes = (shares.unsqueeze(2), projected), ((count, outputs), (1, outputs))
    return edges.apply("a * b", operands, "eu", reduce, dtype, shapes).squeeze(1)


def _through_matrices(
    edges: AnyEdges,
    reduce: Reducer,
    x: Tensor,
    shares: Tensor,
    matrices: Tensor,
    common: Tensor | None = None,
) -> Tensor:
    """``matrices`` are ``[count, inputs, outputs]``. Every edge has all of the ``common`` one."""
    count, inputs, outputs = matrices.shape
    if policy.projects_before_mixing(edges.rows("u"), edges.rows("v"), inputs, outputs):
        x = torch.where(has_edges(edges, "u", x.device), x, 0)
        projected = x @ matrices.transpose(0, 1).flatten(1)
        out = mix(edges, reduce, shares, projected.view(-1, count, outputs))
        return out if common is None else out + edges.convolve(reduce, x @ common)
    operands = shares.unsqueeze(2), for_saving(x, shares.requires_grad).unsqueeze(1)
    sums = edges.apply("a * b", operands, "eu", reduce, x.dtype, ((count, inputs),) * 2)
    out = sums.flatten(1) @ matrices.flatten(0, 1)
    if common is not None:
        out = torch.addmm(out, edges.convolve(reduce, x), common)
    return torch.where(has_edges(edges, "v", x.device), out, 0)


def _through_last_map(
    edges: AnyEdges, reduce: Reducer, x: Tensor, hidden: Tensor, last: Affine, outputs: int
) -> Tensor | None:
    """None unless that is safe and cheaper."""
    (weight, bias), inputs = last, x.shape[1]
    count = weight.shape[1]
    sizes = edges.rows("u"), edges.rows("v"), edges.rows("e")
    for tensor in (hidden, weight, weight if bias is None else bias):
        if tensor.device != x.device or not may_reorder(x, tensor):
            return None
    if hidden.shape[0] != edges.rows("e") or weight.shape[0] != inputs * outputs or not count:
        return None
    if not policy.repays_mixing(sizes, count + (bias is not None), inputs, outputs):
        return None
    hidden = for_saving(hidden, x.requires_grad and not weight.requires_grad)
    # By way of one dimension, so that the weight's gradient is contiguous, as stock's is.
    matrices = weight.flatten().view(inputs, outputs, count).permute(2, 0, 1)
    common = None if bias is None else for_saving(bias, x.requires_grad).reshape(inputs, outputs)
    return _through_matrices(edges, reduce, x, hidden, matrices, common)


def _under_autocast(
    edges: AnyEdges, reduce: Reducer, x: Tensor, hidden: Tensor, last: Affine, outputs: int
) -> Tensor | None:
    """In float32, where neither order overflows, and with the type of stock code's result."""
    kind, (weight, bias) = x.device.type, last
    for tensor in (x, hidden, weight, weight if bias is None else bias):
        if not tensor.is_floating_point() or tensor.dtype is torch.float64:
            return None
    last = weight.float(), None if bias is None else bias.float()
    with torch.autocast(kind, enabled=False):
        out = _through_last_map(edges, reduce, x.float(), hidden.float(), last, outputs)
    return None if out is None else out.to(torch.get_autocast_dtype(kind))


def edge_conditioned(
    edges: AnyEdges, reduce: Reducer, x: Tensor, stages: Sequence[Any], attr: Any, outputs: int
) -> Tensor:
    """``reduce(x[u] @ net(attr)[e])``, where the network's ``stages`` end in a linear module.

    The others may draw numbers or keep statistics, so from here on no call can be declined.
    """
    hidden = through(stages[:-1], attr)
    hidden = hidden if mode.is_compiling() else plain(hidden, None)
    is_dense = type(hidden) in PLAIN_TYPES and hidden.layout is torch.strided
    last = affine_of(stages[-1], hidden) if is_dense else None
    if last is not None:
        route = _under_autocast if torch.is_autocast_enabled(x.device.type) else _through_last_map
        out = route(edges, reduce, x, hidden, last, outputs)
        if out is not None:
            return out
    matrices = stages[-1](hidden).view(-1, x.shape[1], outputs)
    gathered = edges.apply("a", (x,), "u", NONE, x.dtype).unsqueeze(1)
    messages = torch.matmul(gathered, matrices).view(edges.rows("e"), outputs)
    return edges.apply("a", (messages,), "e", reduce, messages.dtype)


def gaussians(edges: AnyEdges, attr: Tensor, centres: Tensor, precisions: Tensor) -> Tensor:
    """``[edges, count]``, of points ``[edges, dims]`` under kernels ``[count, dims]``."""
    (count, dims), factors = centres.shape, -0.5 * precisions
    points, centres = for_saving(attr, True), for_saving(centres, True)
    operands = points.unsqueeze(1), centres.unsqueeze(0), factors.unsqueeze(0)
    shapes = (count, dims), (count, 1)
    powers = edges.apply("(a - b) * (a - b) * c", operands, "egg", NONE, attr.dtype, shapes)
    return powers.squeeze(2).exp()


def feast(
    edges: AnyEdges,
    reduce: Reducer,
    x: Tensor,
    x_dst: Tensor,
    steering: tuple[Tensor, Tensor],
    matrix: Tensor,
) -> Tensor:
    """The shares are a softmax of the ``steering`` map of ``x[u] - x_dst[v]``.

    That difference is taken on the edges, since close points would lose it in a product.
    """
    (directions, offsets), kept = steering, for_saving(x, steering[0].requires_grad)
    kept_dst = kept if x_dst is x else for_saving(x_dst, directions.requires_grad)
    count, inputs = directions.shape
    operands = kept.unsqueeze(1), kept_dst.unsqueeze(1), directions.unsqueeze(0)
    shapes = (count, inputs), (count, 1)
    scores = edges.apply("(a - b) * c", operands, "uvg", NONE, x.dtype, shapes)
    shares = (scores.squeeze(2) + offsets).softmax(1)
    matrices = matrix.reshape(count, -1, inputs).transpose(1, 2)
    return _through_matrices(edges, reduce, x, shares, matrices)
