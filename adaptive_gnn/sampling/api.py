"""The public sampling functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.walks import relations_of, walk
from adaptive_gnn.sampling.weights import Weights


class SampledEdges(NamedTuple):
    """int64 ids of the graph. The edges of ``seeds[i]`` are ``offsets[i]:offsets[i + 1]``."""

    src: Tensor
    dst: Tensor
    edge_ids: Tensor
    offsets: Tensor


def sample_neighbors(
    g: Graph,
    seeds: Tensor,
    fanout: int,
    *,
    weights: Tensor | None = None,
    replace: bool = False,
    seed: int | None = None,
) -> SampledEdges:
    """Draws ``fanout`` in-edges for each of ``seeds``; -1 takes each in-edge once.

    Each draw is proportional to ``weights``, ``[num_edges]``, among the edges that remain.
    Boolean weights are a mask. Edges of weight 0 are never taken. Without ``replace``, a node with
    too few edges gives all that it has. A seed that repeats is sampled anew.
    """
    lists, fanout = Adjacency.of(g, "in"), arguments.fanout(fanout)
    seeds = lists.checked_ids(seeds, lists.num_rows, "seeds")
    prepared = None if weights is None else Weights(lists, weights)
    picks = sample_hop(lists, seeds, fanout, make_key(seed), weights=prepared, replace=replace)
    return SampledEdges(picks.neighbours, seeds[picks.owners], picks.edge_ids, picks.offsets)


def random_walk(
    g: Graph | Sequence[Graph],
    starts: Tensor,
    length: int,
    *,
    weights: Tensor | Sequence[Tensor | None] | None = None,
    p: float = 1.0,
    q: float = 1.0,
    reverse_test: bool = False,
    stop_prob: float = 0.0,
    restart_prob: float = 0.0,
    seed: int | None = None,
) -> Tensor:
    """``[len(starts), length + 1]``: walks along out-edges, padded with -1 after their end.

    A step is proportional to ``weights``, ``[num_edges]``, times node2vec's bias: ``1 / p`` back to
    the previous node, 1 to an out-neighbour of that node, and ``1 / q`` to any other. With
    ``reverse_test``, as in the authors' code, the 1 goes to its in-neighbours instead. A walk ends
    where no edge has weight, and before each step with the probability ``stop_prob``. Otherwise
    the step leads back to the start with ``restart_prob``.

    A list of graphs is a metapath, repeated as often as needed. ``weights`` is then a list too.
    """
    if not isinstance(g, Sequence):
        Adjacency.of(g, "out").check_square("a random walk")
    first, path = relations_of(g, weights)
    starts = first.checked_ids(starts, first.num_rows, "starts")
    return walk(
        path,
        starts,
        length,
        make_key(seed),
        p=p,
        q=q,
        reverse_test=reverse_test,
        stop_prob=stop_prob,
        restart_prob=restart_prob,
    ).nodes
