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


class Picks(NamedTuple):
    """Edges grouped by frontier entry. All are int64."""

    neighbours: Tensor
    owners: Tensor
    """The place in the frontier of the entry that picked each edge."""
    edge_ids: Tensor
    offsets: Tensor
    """Where the edges of each entry start, and where the last end."""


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
