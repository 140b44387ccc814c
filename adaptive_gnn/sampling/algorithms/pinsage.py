"""The nodes that short walks visit most, as in PinSAGE (Ying et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.walks import Relation, relations_of, walk


class Visits(NamedTuple):
    """int64, grouped by owner. The most visited come first, and among equals the larger id."""

    neighbours: Tensor
    owners: Tensor
    counts: Tensor
    offsets: Tensor


def top_visits(visits: Tensor, k: int) -> Visits:
    """The ``k`` most frequent ids of each row of a matrix, with one wait. -1 is no visit."""
    k = checks.size(k, "k")
    ordered = visits.long().contiguous().sort(dim=1).values
    places = torch.arange(ordered.shape[1], device=visits.device)
    firsts = torch.searchsorted(ordered, ordered)
    counts = torch.searchsorted(ordered, ordered, right=True).sub_(firsts)
    counts.masked_fill_((firsts != places) | (ordered < 0), 0)
    best = (counts * len(places) + places).topk(min(k, len(places)), dim=1).indices
    counts = counts.gather(1, best)
    owners, ranks = counts.nonzero().unbind(1)
    owners = owners.contiguous()
    offsets = torch.searchsorted(owners, torch.arange(len(visits) + 1, device=visits.device))
    return Visits(ordered[owners, best[owners, ranks]], owners, counts[owners, ranks], offsets)


def most_visited(
    metapath: Sequence[Relation],
    starts: Tensor,
    k: int,
    key: Key,
    num_walks: int,
    length: int,
    stride: int,
    stops: float | Tensor,
) -> Visits:
    """Counts where ``num_walks`` walks from each start are after every ``stride`` steps.

    ``stops`` has the chance to end before each step. A start may be among its own neighbours.
    """
    walkers = starts.repeat_interleave(num_walks)
    ends = walk(metapath, walkers, length, key, stop_prob=stops).nodes[:, stride::stride]
    return top_visits(ends.reshape(len(starts), num_walks * ends.shape[1]), k)


class VisitedNodes(NamedTuple):
    """int64. Those of ``seeds[i]`` are ``offsets[i]:offsets[i + 1]``, the most visited first."""

    src: Tensor
    """The visited nodes."""
    dst: Tensor
    counts: Tensor
    offsets: Tensor


def sample_visited(
    g: Graph | Sequence[Graph],
    seeds: Tensor,
    k: int,
    *,
    num_walks: int,
    length: int,
    weights: Tensor | Sequence[Tensor | None] | None = None,
    stop_prob: float = 0.0,
    seed: int | None = None,
) -> VisitedNodes:
    """The ``k`` nodes that ``num_walks`` walks along out-edges from each seed visit most.

    A walk makes up to ``length`` steps, and ends after each with ``stop_prob``. For a list of
    graphs, a step traverses all of them, and must end among the nodes where it began.
    """
    first, path = relations_of(g, weights)
    last = Adjacency.of(g[-1], "out") if isinstance(g, Sequence) else first
    if last.num_cols != first.num_rows:
        raise ValueError(
            f"a step must end among the {first.num_rows} nodes where it began, "
            f"but ends among {last.num_cols}"
        )
    seeds, length = first.checked_ids(seeds, first.num_rows, "seeds"), checks.size(length, "length")
    key, num_walks = make_key(seed), checks.size(num_walks, "num_walks")
    stops = torch.zeros(length, len(path), dtype=torch.float64, device="cpu")
    stops[1:, :1] = arguments.real(stop_prob, "stop_prob", 0, 1)
    visits = most_visited(path, seeds, k, key, num_walks, stops.numel(), len(path), stops.flatten())
    return VisitedNodes(visits.neighbours, seeds[visits.owners], visits.counts, visits.offsets)
