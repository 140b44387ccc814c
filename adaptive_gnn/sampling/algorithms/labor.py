"""LABOR, layer-neighbour sampling (Balin and Çatalyürek, 2023).

Each source ``t`` has one uniform number, and the edge from ``t`` to ``s`` is kept if that lies
below ``c[s] * pi[t]``. ``c[s]`` gives ``s`` the variance of ``fanout`` uniform draws.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import Picks, sample_hop
from adaptive_gnn.sampling.randomness import Key, make_key, variates
from adaptive_gnn.sampling.weights import Weights

_TOLERANCE = 1e-4
_TINY = torch.finfo(torch.float64).tiny
_HUGE = 1e100


class LaborPicks(NamedTuple):
    """The fields of ``Picks``, and two float64 values for each edge."""

    neighbours: Tensor
    owners: Tensor
    edge_ids: Tensor
    offsets: Tensor
    probabilities: Tensor
    """With which each edge was kept."""
    weights: Tensor
    """Its share of its owner's total weight, over that probability: unbiased for the mean."""

    def importances(self) -> Tensor:
        """``weights`` scaled to a mean of 1 for each owner, as DGL returns them. This is biased."""
        counts = self.offsets.diff()
        return self.weights * (counts / _sums(self.weights, self.owners, len(counts)))[self.owners]


def _sums(values: Tensor, owners: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, owners, values)


def _peaks(values: Tensor, owners: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_reduce_(0, owners, values, "amax")


def _scaled(pi: Tensor, shares: Tensor, owners: Tensor, degrees: Tensor, fanout: int) -> Tensor:
    """``c * pi`` such that ``sum(shares² * (1 / min(1, c * pi) - 1)) == slack`` for each owner.

    The sum is convex and piecewise linear in ``1 / c``, so Newton's method ends exactly. An owner
    with no slack takes every edge. As in the authors' code, its ``c`` is then at least
    ``fanout / degree``, which draws the other owners to its sources in the next round.
    """
    slack, count = (degrees - fanout) / (degrees * fanout), len(degrees)
    certain = (slack <= 0)[owners]
    squares, slopes, capped, known = shares * shares, shares * (shares / pi), certain, -1
    while known != (known := int(capped.sum())):
        slope = _sums(slopes.masked_fill(capped, 0), owners, count)
        rest = _sums(squares.masked_fill(capped, 0), owners, count).add_(slack)
        scaled = pi * (slope / rest)[owners]
        capped = capped | (scaled >= 1)
    ample = torch.maximum(fanout / degrees, _peaks(pi.reciprocal(), owners, count))
    scaled = torch.where(certain, pi * ample[owners], scaled)
    return torch.where(capped, scaled.clamp(1, _HUGE), scaled)


def _probabilities(
    edges: Picks, shares: Tensor, degrees: Tensor, fanout: int, iterations: int, uniform: bool
) -> Tensor:
    if fanout <= 0:
        return torch.full_like(shares, float(fanout < 0))
    owners = edges.owners
    if uniform:
        scaled = shares * fanout
    else:
        scaled = _scaled(
            (shares * degrees[owners]).clamp_(min=_TINY), shares, owners, degrees, fanout
        )
    if iterations:
        nodes, places = relabel(edges.neighbours)
        before = math.inf
        for _ in range(iterations) if iterations > 0 else itertools.count():
            pi = _peaks(scaled, places, len(nodes)).clamp_(min=_TINY)
            scaled = _scaled(pi[places], shares, owners, degrees, fanout)
            expected = float(pi.clamp_(max=1).sum())
            if not expected < before * (1 - _TOLERANCE):
                break
            before = expected
    return scaled.clamp_(max=1)


def _blended(ids: Tensor, key: Key, blend: tuple[Key, float] | None) -> Tensor:
    first = variates(ids, key)
    if blend is None or blend[0] == key or arguments.real(blend[1], "the blend", 0, 1) == 0:
        return first
    angle, normal = math.pi / 2 * blend[1], torch.special.ndtri
    mixed = math.cos(angle) * normal(first) + math.sin(angle) * normal(variates(ids, blend[0]))
    uniform: Tensor = torch.special.ndtr(mixed)
    return uniform


def labor_hop(
    adjacency: Adjacency,
    frontier: Tensor,
    fanout: int,
    key: Key,
    *,
    weights: Weights | None = None,
    iterations: int = 0,
    blend: tuple[Key, float] | None = None,
) -> LaborPicks:
    """About ``fanout`` edges for each entry; -1 takes all. An id out of range has no edges.

    ``iterations`` rounds tune ``pi`` to reach fewer nodes; a negative number runs to convergence.
    A source's uniform number depends only on ``key`` and on its id: calls with one key share them.
    ``blend`` moves them smoothly, from 0 to 1, to those of a second key.
    """
    fanout = arguments.fanout(fanout)
    frontier = arguments.vector(frontier, "frontier", adjacency.device)
    edges, count = sample_hop(adjacency, frontier, -1, key), len(frontier)
    owners = edges.owners
    if weights is None:
        degrees = edges.offsets.diff().double()
        shares = degrees.reciprocal()[owners]
    else:
        if weights.adjacency is not adjacency:
            raise ValueError("the weights were prepared for other neighbour lists")
        within = torch.arange(len(owners), device=owners.device) - edges.offsets[owners]
        values = weights.values[adjacency.offsets[frontier[owners]] + within].double()
        edges, kept = _subset(edges, values > 0)
        owners, values, degrees = edges.owners, values[kept], edges.offsets.diff().double()
        values /= _peaks(values, owners, count)[owners]
        shares = values / _sums(values, owners, count)[owners]

    chances = _probabilities(edges, shares, degrees, fanout, iterations, weights is None)
    edges, kept = _subset(edges, _blended(edges.neighbours, key, blend) <= chances)
    chances = chances[kept]
    return LaborPicks(*edges, chances, shares[kept] / chances)


def _subset(edges: Picks, mask: Tensor) -> tuple[Picks, Tensor]:
    kept = mask.nonzero().squeeze(1)
    offsets = torch.searchsorted(kept, edges.offsets)
    return Picks(edges.neighbours[kept], edges.owners[kept], edges.edge_ids[kept], offsets), kept


class WeightedEdges(NamedTuple):
    """The fields of ``SampledEdges``, and a weight for each edge."""

    src: Tensor
    dst: Tensor
    edge_ids: Tensor
    offsets: Tensor
    weights: Tensor


def sample_labor(
    g: Graph,
    seeds: Tensor,
    fanout: int,
    *,
    weights: Tensor | None = None,
    iterations: int = 0,
    seed: int | None = None,
) -> WeightedEdges:
    """In-edges with the variance of ``fanout`` uniform draws for each seed, from few sources.

    Summing the sources' features times the returned weights estimates their mean, weighted by
    ``weights``, without bias. ``iterations`` rounds reduce the sources further; -1 runs to
    convergence. Calls with one ``seed`` give each source the same random number.
    """
    lists = Adjacency.of(g, "in")
    seeds = lists.checked_ids(seeds, lists.num_rows, "seeds")
    iterations = -1 if iterations == -1 else checks.size(iterations, "iterations, if not -1,")
    prepared = None if weights is None else Weights(lists, weights)
    picks = labor_hop(lists, seeds, fanout, make_key(seed), weights=prepared, iterations=iterations)
    values = picks.weights.to(torch.float32 if prepared is None else prepared.values.dtype)
    ends = picks.neighbours, seeds[picks.owners]
    return WeightedEdges(*ends, picks.edge_ids, picks.offsets, values)
