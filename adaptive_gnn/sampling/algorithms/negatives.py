"""Negative sampling, exact and without rejection."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key, make_key, variates

_TICKETS = 2.0**50
"""Shared out among the nodes. A float64 variate tells each from the next."""


def _running_tickets(weights: object, lists: Adjacency) -> Tensor:
    """``[nodes + 1]``: each node owns a stretch of integers in proportion to its weight."""
    if weights is None:
        return torch.arange(lists.num_cols + 1, device=lists.device)
    given = arguments.weights(weights, "weights", lists.num_cols, "destination", lists.device)
    values = torch.nn.functional.pad(given.detach().double(), (1, 0))
    lowest, highest = torch.stack(values.aminmax()).tolist()
    arguments.check_weights((lowest, highest), "weights")
    shares = values / (highest or 1)
    tickets = shares.mul_(_TICKETS / shares.sum().clamp(min=1)).long()
    return torch.maximum(tickets, (values > 0).long()).cumsum_(0)


def _excluded(lists: Adjacency, sources: Tensor, edges: bool, loops: bool) -> tuple[Tensor, Tensor]:
    """The distinct, ascending pairs of a place in ``sources`` and a node that it may not draw."""
    stride = lists.num_cols
    picks = sample_hop(lists, sources, -1 if edges else 0, Key(0))
    keys = picks.neighbours.add(picks.owners, alpha=stride)
    if loops:
        places = torch.arange(len(sources), device=sources.device)
        keys = torch.cat([keys, sources.add(places, alpha=stride)])
    keys = keys.unique()
    return keys // stride, keys % stride


def sample_negatives(
    g: Graph,
    src: Tensor,
    count: int = 1,
    *,
    weights: Tensor | None = None,
    exclude_edges: bool = True,
    exclude_self: bool = False,
    seed: int | None = None,
) -> Tensor:
    """``[len(src), count]``: independent draws of destinations to which a source has no edge.

    They are proportional to ``weights``, ``[num_dst]``; -1 where no destination is left. Weights
    are resolved to 2⁻⁵⁰ of their total, and smaller ones rounded up. The sources' edges are sorted.
    """
    lists, count = Adjacency.of(g, "out"), checks.size(count, "count")
    src, key = lists.checked_ids(src, lists.num_rows, "src"), make_key(seed)
    if exclude_self:
        lists.check_square("exclude_self")
    running = _running_tickets(weights, lists)
    if not lists.num_cols:
        return src.new_full((len(src), count), -1)
    sources, places = src.unique(return_inverse=True)
    owners, nodes = _excluded(lists, sources, exclude_edges, exclude_self)
    offsets = torch.searchsorted(owners, torch.arange(len(sources) + 1, device=src.device))
    # These totals run through all sources and may wrap around. Their differences are exact.
    skipped = torch.cat([nodes.new_zeros(1), running[nodes + 1] - running[nodes]]).cumsum_(0)
    before = skipped[offsets]
    left = (running[-1] - before.diff())[places, None]

    units = variates(torch.arange(len(src) * count, device=src.device), key)
    draws = torch.minimum(units.view(len(src), count).mul_(left).long(), left - 1)
    # A draw counts allowed tickets only, so it moves past each excluded node that starts at or
    # below it. Ranks stand in for the starts, so that one search serves all sources.
    starts, ranks = (running[nodes] - (skipped[:-1] - before[owners])).unique(return_inverse=True)
    limits = torch.searchsorted(starts, draws, right=True).add_(places[:, None], alpha=len(starts))
    passed = torch.searchsorted(ranks.add_(owners, alpha=len(starts)), limits)
    draws += skipped[passed] - before[places, None]
    return torch.searchsorted(running, draws, right=True).sub_(1).masked_fill_(left == 0, -1)
