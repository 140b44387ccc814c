"""Takes rows of a pattern, or for ``dim`` 1 columns."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import checks, reporting
from adaptive_gnn.capture.entries import spans
from adaptive_gnn.graph.ids import checked_extent
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import excerpt, sample_hop
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn_dgl.sampling.arguments import MAX_FANOUT
from adaptive_gnn_dgl.sampling.seeding import draw_key
from adaptive_gnn_dgl.sparse.patterns import Compressed, Coordinates, Pattern, Shape

Part = tuple[Pattern, Tensor]
"""A new pattern, and the place that each of its entries has in the old one."""


def _resized(pattern: Pattern, dim: int, size: int) -> Shape:
    return (pattern.shape[0], size) if dim else (size, pattern.shape[1])


def _checked(pattern: Pattern, dim: int, ids: Any, name: str) -> Tensor:
    ids = ids if isinstance(ids, Tensor) else torch.as_tensor(ids, device=pattern.device)
    if ids.dim() != 1 or (len(ids) and ids.dtype not in (torch.int32, torch.int64)):
        raise RuntimeError(f"{name} must be a vector of ids, got {ids.dtype} {list(ids.shape)}")
    if ids.device != pattern.device:
        raise RuntimeError(f"{name} is on {ids.device}, but the matrix is on {pattern.device}")
    checked_extent(ids, pattern.shape[dim], name)
    return ids.long()


def select(pattern: Pattern, dim: int, ids: Any) -> Part:
    ids = _checked(pattern, dim, ids, "index")
    offsets, others, order = pattern.shared_lists(dim)
    ends, _, places = spans(offsets, ids)
    arrays = ends.to(pattern.id_dtype), others.index_select(0, places).to(pattern.id_dtype)
    taken = Compressed(dim, *arrays, _resized(pattern, dim, len(ids)))
    return taken, places if order is None else order.index_select(0, places)


def sample(
    pattern: Pattern, dim: int, fanout: int, ids: Any, replace: bool, weights: Tensor | None
) -> Part:
    """Only the weights of these rows are read."""
    ids = checks.index(_checked(pattern, dim, ids, "ids"), "ids")
    fanout = arguments.fanout(min(fanout, MAX_FANOUT))
    if graph := pattern.graph():
        lists = Adjacency.of(graph, "out" if dim else "in")
    else:
        lists = Adjacency(*pattern.shared_lists(dim), pattern.shape[1 - dim])
    reporting.operator_calls["SparseMatrix.sample", pattern.device.type] += 1
    if weights is None:
        picks = sample_hop(lists, ids, fanout, draw_key(), replace=replace)
        places = picks.edge_ids
    else:
        lists, rows, places = excerpt(lists, ids)
        bias = Weights(lists, weights.detach().index_select(0, places), name="the values")
        picks = sample_hop(lists, rows, fanout, draw_key(), weights=bias, replace=replace)
        places = places.index_select(0, picks.edge_ids)
    ends = [picks.owners, picks.neighbours]
    pair = torch.stack(ends[::-1] if dim else ends).to(pattern.id_dtype)
    return Coordinates(pair, _resized(pattern, dim, len(ids))), places


def compact(pattern: Pattern, dim: int, leading: Any) -> tuple[Pattern, Tensor]:
    """Without the empty rows, but for the ``leading`` ones. Also gives each row's old id."""
    leading = _checked(pattern, dim, [] if leading is None else leading, "leading_indices")
    pair, count = pattern.checked_indices().clone(), len(leading)
    present, slots = torch.cat([leading, pair[dim].long()]).unique(return_inverse=True)
    is_later = torch.ones_like(present, dtype=torch.bool).index_fill_(0, slots[:count], False)
    old = torch.cat([leading, present[is_later]])
    if len(old) != len(present):
        raise RuntimeError(f"leading_indices must name no id twice, got {leading}")
    new = is_later.cumsum(0) + (count - 1)
    new.index_copy_(0, slots[:count], torch.arange(count, device=new.device))
    pair[dim] = new.index_select(0, slots[count:])
    return Coordinates(pair, _resized(pattern, dim, len(old))), old.to(pair.dtype)
