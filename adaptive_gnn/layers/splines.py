"""SplineCNN (Fey et al. 2018): each edge mixes the few matrices whose B-splines reach it."""

from __future__ import annotations

from contextlib import nullcontext

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import Ids
from adaptive_gnn.graph.pairs import pairs_of
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.ir.operator import COPY
from adaptive_gnn.ir.reducers import SUM
from adaptive_gnn.ops.api import untraced
from adaptive_gnn.ops.edges import Edges

DEGREES = (1, 2, 3)


def _pieces(offset: Tensor, degree: int) -> Tensor:
    """The uniform B-splines that are not zero at this offset into a cell, along a new dimension.

    This is the recursion of Cox and de Boor.
    """
    values = [torch.ones_like(offset)]
    for order in range(1, degree + 1):
        falling = [value * (i + 1 - offset) for i, value in enumerate(values)]
        rising = [value * (offset + order - i - 1) for i, value in enumerate(values)]
        middle = [a + b for a, b in zip(falling[1:], rising, strict=False)]
        values = [value / order for value in (falling[0], *middle, rising[-1])]
    return torch.stack(values, -1)


def basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    """For coordinates ``[edges, dims]`` in ``[0, 1]``: the ``(degree + 1) ** dims`` products of
    splines that reach each edge, and the numbers of their matrices."""
    if degree not in DEGREES:
        raise ValueError(f"degree must be 1, 2 or 3, got {degree}")
    if pseudo.dim() != 2 or not pseudo.shape[1:] == kernel_size.shape == is_open_spline.shape:
        raise ValueError(
            f"pseudo must have a column for each of the {kernel_size.numel()} kernel sizes and "
            f"{is_open_spline.numel()} kinds of spline, got the shape {list(pseudo.shape)}"
        )
    places = pseudo * (kernel_size - degree * is_open_spline.long())
    shares = _pieces(places - places.floor(), degree)
    cells = places.long().unsqueeze(2) + torch.arange(degree + 1, device=pseudo.device)
    strides = kernel_size.cumprod(0) // kernel_size
    numbers = cells.fmod(kernel_size.unsqueeze(1)) * strides.unsqueeze(1)
    products, index = shares[:, 0], numbers[:, 0]
    for dim in range(1, pseudo.shape[1]):  # the first varies fastest
        products = (shares[:, dim, :, None] * products[:, None]).flatten(1)
        index = (numbers[:, dim, :, None] + index[:, None]).flatten(1)
    return products.contiguous(), index.contiguous()


def _table_and_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """What ``x`` gathers from, and by which ids, as far as it is known to."""
    value = lazy.held(x)
    if type(value) is Message and value.expr is COPY and value.origin is None and not value.axis:
        (table,), ends = value.tensors(), value.ends
        is_fixed = ends and not ends[0][0].ids.is_refillable
        if is_fixed and (table.shape[1:], table.dtype) == (value.shape[1:], value.dtype):
            ends[0][0].visit()
            return table, ends[0][0].ids.values
    return lazy.contents(x), torch.arange(len(x), device=x.device)


@untraced
def weighted(x: Tensor, weight: Tensor, shares: Tensor, index: Tensor) -> Tensor:
    """``sum over s of shares[e, s] * x[e] @ weight[index[e, s]]``.

    A row is multiplied once by each matrix that it meets, however many edges gather it.
    """
    if not (x.dim() == shares.dim() == 2 and weight.dim() == 3) or not (
        x.shape[1] == weight.shape[1] and shares.shape == index.shape and len(x) == len(index)
    ):
        shapes = ", ".join(str(list(t.shape)) for t in (x, weight, shares, index))
        raise ValueError(
            "x, weight, basis and weight_index must have the shapes [edges, inputs], "
            f"[matrices, inputs, outputs] and twice [edges, splines], got {shapes}"
        )
    (count, reach), (table, rows) = index.shape, _table_and_rows(x)
    if not index.numel():
        return lazy.plain(x, None) @ weight.sum(0) * shares.sum(1, keepdim=True)
    (types,) = survey(checks.index(index.flatten(), "weight_index")[None])
    types.check(len(weight), "weight_index (are the pseudo-coordinates in [0, 1]?)")
    table = checks.features(table, "x", len(table), "edge", index.device)
    shares = checks.features(shares.reshape(-1, 1), "basis", index.numel(), "id", index.device)
    edges = torch.arange(count, device=rows.device).repeat_interleave(reach)
    ends = Ids(edges, 0, count - 1, True), Ids(rows.long()[edges], 0, len(table) - 1, False)
    pairs = pairs_of(Graph.of_ids(*ends, count, len(table)), types, len(weight))
    inward, outward = Edges(Presumed.of(pairs.inward)), Edges(Presumed.of(pairs.outward))
    tiles = outward.apply("a", (table,), "v", SUM, table.dtype, onto="u")
    tiles = tiles.view(len(pairs.tile_types), pairs.tile, -1)
    # The extension's operator does not follow autocast, and refuses operands of two types.
    is_one_type = tiles.dtype == weight.dtype
    with torch.autocast(tiles.device.type, enabled=False) if is_one_type else nullcontext():
        products = torch.bmm(tiles, weight.index_select(0, pairs.tile_types)).flatten(0, 1)
    return inward.apply("a * b", (products, shares), "ve", SUM, products.dtype, onto="u")
