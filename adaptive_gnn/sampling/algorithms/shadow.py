"""ShaDow (Zeng et al., 2021): the subgraph that each root's sampled neighbourhood induces."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.subgraphs import induced_by_sets
from adaptive_gnn.sampling.weights import Weights


class Subgraphs(NamedTuple):
    """Disjoint subgraphs as one. All are int64."""

    node_ids: Tensor
    """The roots, and then the other nodes hop by hop."""
    batch: Tensor
    """The place among the roots of each node's own root."""
    edge_index: Tensor
    """``[2, edges]``: places in ``node_ids``."""
    edge_ids: Tensor


def sample_shadow(
    g: Graph,
    roots: Tensor,
    fanouts: Sequence[int],
    *,
    weights: Tensor | None = None,
    replace: bool = False,
    seed: int | None = None,
) -> Subgraphs:
    """Samples in-neighbours of newly reached nodes, hop by hop and for each root apart.

    A root's subgraph has every edge among its nodes, whether that was drawn or not.
    """
    lists, fanouts = Adjacency.of(g, "in"), arguments.fanouts(fanouts)
    lists.check_square("ShaDow")
    roots = lists.checked_ids(roots, lists.num_rows, "roots")
    prepared = None if weights is None else Weights(lists, weights, uses=len(fanouts))
    key, stride = make_key(seed), max(lists.num_rows, 1)
    keys = fresh = roots.add(torch.arange(len(roots), device=roots.device), alpha=stride)
    for hop, fanout in enumerate(fanouts):
        nodes, hop_key = fresh % stride, key._replace(hop=hop)
        picks = sample_hop(lists, nodes, fanout, hop_key, weights=prepared, replace=replace)
        known = len(keys)
        keys, _ = relabel((fresh - nodes)[picks.owners] + picks.neighbours, keys)
        fresh = keys[known:]
    nodes, batch = keys % stride, keys // stride
    src, dst, edge_ids = induced_by_sets(lists, nodes, batch)
    return Subgraphs(nodes, batch, torch.stack([src, dst]), edge_ids)
