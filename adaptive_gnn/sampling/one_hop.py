"""Samples the edges of one frontier."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.methods import Method, choose_method, describe
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Hop, Spans


class Edges(NamedTuple):
    """Edges grouped by owner, as int64."""

    neighbours: Tensor
    owners: Tensor
    """The place in the frontier of the entry whose list holds each edge. Ascending."""
    edge_ids: Tensor

    def at(self, places: Tensor) -> Edges:
        return Edges(*(ids.index_select(0, places) for ids in self))

    def allowed(self, excluded: Tensor) -> Tensor:
        """The places of the edges whose ids are not among ``excluded``, which is not empty."""
        ordered = excluded.sort().values.to(self.edge_ids.dtype)
        places = torch.searchsorted(ordered[:-1], self.edge_ids)
        return (ordered.index_select(0, places) != self.edge_ids).nonzero().squeeze(1)


class Picks(NamedTuple):
    """The fields of ``Edges``, and where those of each entry start, and where the last end."""

    neighbours: Tensor
    owners: Tensor
    edge_ids: Tensor
    offsets: Tensor


def sample_hop(
    adjacency: Adjacency,
    frontier: Tensor,
    fanout: int | Tensor,
    key: Key,
    *,
    weights: Weights | None = None,
    replace: bool = False,
    window: tuple[Tensor, Tensor] | None = None,
    method: Method | None = None,
) -> Picks:
    """Picks up to ``fanout`` edges for each entry, with one wait.

    A tensor gives each entry its own fan-out. A negative one takes each edge once, in order.
    Edges of weight 0 are never taken. An id out of range has no edges, so validate a user's with
    ``Adjacency.checked_ids``. ``window`` limits entry ``i`` to the positions of its row from
    ``window[0][i]`` up to ``window[1][i]``.
    """
    device = adjacency.device
    frontier = arguments.vector(frontier, "frontier", device)
    count = len(frontier)
    if isinstance(fanout, Tensor):
        fanout, common = arguments.vector(fanout, "fanout", device, count)[None], -1
    else:
        fanout = common = arguments.fanout(fanout)
    if window is not None:
        if weights is not None:
            raise ValueError("a window cannot be combined with weights")
        begin, end = (arguments.vector(side, "window", device, count)[None] for side in window)
        window = begin, end
    method = choose_method(describe(adjacency, weights, key, count, common, replace), method)
    if count == 0:
        return Picks(frontier.clone(), frontier.clone(), frontier.clone(), frontier.new_zeros(1))

    backend, spans = backend_for(frontier), Spans.whole(frontier)
    hop = Hop(adjacency, weights, method, key, spans, fanout, bool(replace), window)
    offsets = backend.count_picks(hop)
    total = int(offsets[-1])
    neighbours, owners, edge_ids = (frontier.new_empty(total) for _ in range(3))
    if total:
        edges = Spans(neighbours[None], spans.begin, torch.empty_like(spans.end), total)
        backend.pick_edges(hop, offsets, edges, owners[None], edge_ids[None])
    return Picks(neighbours, owners, edge_ids, offsets)


def excerpt(adjacency: Adjacency, frontier: Tensor) -> tuple[Adjacency, Tensor, Tensor]:
    """The frontier's lists alone, its rows there, and the own id of each of their edges.

    Weights that may change between calls are then prepared for these edges, and not for all.
    """
    every = sample_hop(adjacency, frontier, -1, Key(0))
    local = Adjacency(every.offsets, every.neighbours, None, adjacency.num_cols)
    local.max_degree = adjacency.max_degree
    return local, torch.arange(local.num_rows, device=local.device), every.edge_ids
