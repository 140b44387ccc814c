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
from adaptive_gnn.sampling.randomness import Key, make_key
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


def _step(
    lists: Adjacency, keys: Tensor, fanout: int, key: Key, replace: bool, weights: Weights | None
) -> Tensor:
    """The neighbours that these nodes draw. Both are keys, ``place of the root * nodes + node``.

    A node with no more edges than the fan-out gives each of them once, also with ``replace``.
    """
    nodes = keys % max(lists.num_rows, 1)
    counts: int | Tensor = fanout
    if replace:
        offsets = lists.offsets
        degrees = weights.positives[nodes] if weights else offsets[nodes + 1] - offsets[nodes]
        counts = torch.where(degrees > fanout, fanout, -1)
    picks = sample_hop(lists, nodes, counts, key, weights=weights, replace=replace)
    return (keys - nodes)[picks.owners] + picks.neighbours


def reach_with_repeats(
    lists: Adjacency, roots: Tensor, depth: int, fanout: int, key: Key, replace: bool
) -> Tensor:
    """The sorted keys of all nodes. As in torch-sparse, one is sampled each time it is reached."""
    found = [torch.arange(len(roots), device=roots.device) * lists.num_rows + roots]
    for hop in range(depth):
        keys = found[-1].unique() if fanout >= lists.max_degree or fanout < 0 else found[-1]
        found.append(_step(lists, keys, fanout, key._replace(hop=hop), replace, None))
    return torch.cat(found).unique()


def sample_shadow(
    g: Graph,
    roots: Tensor,
    fanouts: Sequence[int],
    *,
    weights: Tensor | None = None,
    replace: bool = False,
    seed: int | None = None,
) -> Subgraphs:
    """Samples, for each root apart, in-neighbours of every node that the hop before drew.

    As in the authors' code, a node with no more edges than the fan-out gives them all, also
    with ``replace``, and one that several hops reach is sampled after each.
    A root's subgraph has every edge among its nodes, whether that was drawn or not.
    """
    lists, fanouts = Adjacency.of(g, "in"), arguments.fanouts(fanouts)
    lists.check_square("ShaDow")
    roots = lists.checked_ids(roots, lists.num_rows, "roots")
    prepared = None if weights is None else Weights(lists, weights, uses=len(fanouts))
    key, stride = make_key(seed), max(lists.num_rows, 1)
    keys = level = roots.add(torch.arange(len(roots), device=roots.device), alpha=stride)
    for hop, fanout in enumerate(fanouts):
        level, _ = relabel(_step(lists, level, fanout, key._replace(hop=hop), replace, prepared))
        keys, _ = relabel(level, keys)
    nodes, batch = keys % stride, keys // stride
    src, dst, edge_ids = induced_by_sets(lists, nodes, batch)
    return Subgraphs(nodes, batch, torch.stack([src, dst]), edge_ids)
