"""Reads or samples the neighbour lists of many mini-batches into flat arrays.

The lists have no edge ids, so an edge's id here is its position.
"""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.methods import Method, choose_method, describe
from adaptive_gnn.sampling.one_hop import Edges
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier, Hop, Spans


def _padded(frontier: Frontier, bound: int, values: Tensor) -> Tensor:
    """A number for each entry, with a row for each mini-batch."""
    places = torch.arange(len(values), device=values.device).add_(frontier.batches, alpha=bound)
    places.sub_(frontier.offsets.index_select(0, frontier.batches))
    rows = values.new_zeros(len(frontier.counts) * bound)
    return rows.index_copy_(0, places, values).view(-1, bound)


def pick(
    lists: Adjacency,
    frontier: Frontier,
    fanout: int | Tensor,
    key: Key,
    weights: Weights | None = None,
    replace: bool = False,
    method: Method | None = None,
    window: tuple[Tensor, Tensor] | None = None,
) -> Edges:
    """As ``sample_hop``, with one wait for the whole group."""
    ids, batches, bound = frontier.ids, len(frontier.counts), max(frontier.counts)
    if not bound:
        return Edges(*ids.new_empty(3, 0))
    common = -1 if isinstance(fanout, Tensor) else fanout
    method = choose_method(describe(lists, weights, key, len(ids), common, replace), method)
    if isinstance(fanout, Tensor):
        fanout = _padded(frontier, bound, fanout)
    if window is not None:
        window = _padded(frontier, bound, window[0]), _padded(frontier, bound, window[1])
    # With a stride of 0 between mini-batches, the spans are stretches of one vector.
    spans = Spans(ids.expand(batches, -1), frontier.offsets[:-1], frontier.offsets[1:], bound)
    backend = backend_for(ids)
    hop = Hop(lists, weights, method, key, spans, fanout, replace, window)
    starts = backend.count_picks(hop)
    cuts = starts[::bound].contiguous()
    ends = cuts.tolist()
    out = ids.new_empty(3, ends[-1])
    if ends[-1]:
        neighbours, owners, positions = out[:, None].expand(-1, batches, -1)
        most = max(after - before for before, after in pairwise(ends))
        picked = Spans(neighbours, cuts[:-1], ids.new_empty(batches), most)
        backend.pick_edges(hop, starts, picked, owners, positions)
    return Edges(*out)


def new_marks(lists: Adjacency, frontier: Frontier) -> Tensor:
    """A flag for each key, which is ``mini-batch * nodes + node``."""
    return frontier.ids.new_zeros(len(frontier.counts) * lists.num_cols, dtype=torch.bool)


def scan(
    lists: Adjacency, frontier: Frontier, values: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The ascending keys of the neighbours, and the sum of ``values`` over the edges of each."""
    marks = new_marks(lists, frontier)
    sums = None if values is None else torch.zeros_like(marks, dtype=torch.float64)
    backend_for(marks).mark_neighbours(lists, frontier, marks, values, sums)
    keys = marks.nonzero().squeeze(1)
    return keys, None if sums is None else sums.index_select(0, keys)


def edges_from(lists: Adjacency, frontier: Frontier, keys: Tensor) -> Edges:
    """The frontier's edges whose neighbours have one of ``keys``, with one wait."""
    marks, backend = new_marks(lists, frontier).index_fill_(0, keys, True), backend_for(keys)
    starts = keys.new_zeros(len(frontier.ids) + 1)
    backend.find_marked(lists, frontier, marks, starts, None)
    out = keys.new_empty(3, int(starts.cumsum_(0)[-1]))
    if out.numel():
        backend.find_marked(lists, frontier, marks, starts, out)
    return Edges(*out)
