"""The edges among given nodes, at a cost that follows those nodes' edges and not the graph."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import label_in_place
from adaptive_gnn.sampling.one_hop import Picks, sample_hop
from adaptive_gnn.sampling.randomness import Key


class Induced(NamedTuple):
    """Edges grouped by owner, each group in the order of its list. All are int64."""

    neighbours: Tensor
    """The place of each edge's neighbour: its source, if the lists hold in-edges."""
    owners: Tensor
    """The place of the node in whose list the edge is. Ascending."""
    edge_ids: Tensor


def induced(adjacency: Adjacency, nodes: Tensor, among: Tensor | None = None) -> Induced:
    """The edges in the lists of ``nodes`` whose neighbours are in ``among``, with two waits.

    ``among`` is ``nodes`` by default. A node that repeats owns its edges at each of its places, and
    is a neighbour at the first. Validate a user's ids with ``Adjacency.checked_ids``.
    """
    if among is None:
        adjacency.check_square("an induced subgraph")
    among = arguments.vector(nodes if among is None else among, "nodes", adjacency.device)
    return _keep_known(sample_hop(adjacency, nodes, -1, Key(0)), among, adjacency.num_cols)


def induced_by_sets(adjacency: Adjacency, nodes: Tensor, sets: Tensor) -> Induced:
    """As ``induced``, for many subgraphs at once: ``nodes[i]`` belongs to the set ``sets[i]``.

    Sets are numbered from 0. They may share nodes, and their entries may come in any order. An
    edge joins two places of the same set.
    """
    adjacency.check_square("an induced subgraph")
    nodes = arguments.vector(nodes, "nodes", adjacency.device)
    bases = arguments.vector(sets, "sets", adjacency.device, len(nodes)) * adjacency.num_cols
    picks = sample_hop(adjacency, nodes, -1, Key(0))
    picks.neighbours.add_(bases.index_select(0, picks.owners))
    return _keep_known(picks, bases.add_(nodes), None)


def _keep_known(picks: Picks, known: Tensor, key_range: int | None) -> Induced:
    """Overwrites ``picks.neighbours``, which are keys of the same kind as ``known``."""
    places = picks.neighbours
    if not len(places):
        return Induced(places, picks.owners, picks.edge_ids)
    label_in_place(places, known, key_range)
    kept = (places < len(known)).nonzero().squeeze(1)
    return Induced(*(ids.index_select(0, kept) for ids in (places, picks.owners, picks.edge_ids)))
