"""Edge features in a GAT, which replaces the self loops and so needs rows for the new ones."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ir.reducers import SUM, Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers.attention import Heads
from adaptive_gnn.layers.linear import affine_of, product
from adaptive_gnn.ops.attention import project
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.ops.edges import AnyEdges

Fill = Reducer | Tensor | None
"""The features of the new loops, or how those of a node's other edges give them; None adds none."""


def _parts(edges: AnyEdges, attr: Tensor, fill: Reducer | Tensor) -> tuple[Tensor, Tensor]:
    """The rows of the given edges, and those of the new loops."""
    src, dst = edges.ends()
    is_kept = (src != dst).unsqueeze(1)
    if torch.is_grad_enabled():
        # Backward reads a copy, as in stock code. A factor of zero would not keep NaN out of it.
        attr = torch.where(is_kept, attr, 0)
    if isinstance(fill, Tensor):
        return attr, fill
    real = accumulator(attr.dtype)
    kept, neutral = is_kept.to(real), attr.new_full((1, 1), fill.identity)
    reduce = SUM if fill.is_average else fill
    rows = edges.apply("a if b > 0 else c", (attr, kept, neutral), "eeg", reduce, real)
    degrees = edges.apply("a", (kept,), "e", SUM, real)
    rows = rows / degrees.clamp(min=1) if fill.is_average else rows
    rows = rows.masked_fill(degrees == 0, fill.empty).to(attr.dtype)
    return attr, rows if edges.rows("v") <= edges.rows("u") else rows[: edges.rows("u")]


def projected(edges: AnyEdges, heads: Heads, module: Any, attr: Tensor, fill: Fill) -> Tensor:
    """``module`` of the features of each edge that is walked; ``edges`` are the given ones."""
    if fill is not None:
        attr = edges.joined(*_parts(edges, attr, fill))
    return heads.split(product(module, attr))


def scores(
    edges: AnyEdges, heads: Heads, module: Any, vector: Tensor, attr: Tensor, fill: Fill
) -> Tensor:
    """A number for each head of each of those edges."""
    affine = affine_of(module, attr)
    if affine is None or affine[1] is not None or not may_reorder(attr, affine[0]):
        return project(projected(edges, heads, module, attr, fill), vector)[1]
    # With the vector folded into the linear map, no tensor has edges x width.
    matrix = (affine[0].reshape(heads.number, heads.depth, -1) * vector.permute(1, 2, 0)).sum(1)
    if fill is None:
        return linear(attr, matrix).unsqueeze(-1)
    given, loops = _parts(edges, attr, fill)
    return edges.joined(linear(given, matrix), linear(loops, matrix)).unsqueeze(-1)
