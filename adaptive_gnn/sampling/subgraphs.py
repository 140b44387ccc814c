"""The edges among given nodes, at a cost that follows those nodes' edges and not the graph."""

from __future__ import annotations

from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import label_in_place
from adaptive_gnn.sampling.one_hop import Edges, Picks, sample_hop
from adaptive_gnn.sampling.randomness import Key


def induced(adjacency: Adjacency, nodes: Tensor, among: Tensor | None = None) -> Edges:
    """The edges in the lists of ``nodes`` whose neighbours are in ``among``, with two waits.

    Neighbours come back as places in ``among``, which is ``nodes`` by default. A node that repeats
    owns its edges at each of its places, and is a neighbour at the first. Ids must be in range.
    """
    if among is None:
        adjacency.check_square("an induced subgraph")
    among = arguments.vector(nodes if among is None else among, "nodes", adjacency.device)
    return _keep_known(sample_hop(adjacency, nodes, -1, Key(0)), among, adjacency.num_cols)


def induced_by_sets(adjacency: Adjacency, nodes: Tensor, sets: Tensor) -> Edges:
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


def _keep_known(picks: Picks, known: Tensor, key_range: int | None) -> Edges:
    """Overwrites ``picks.neighbours``, which are keys of the same kind as ``known``."""
    edges, places = Edges(*picks[:3]), picks.neighbours
    if not len(places):
        return edges
    label_in_place(places, known, key_range)
    return edges.at((places < len(known)).nonzero().squeeze(1))


def distinct_pairs(row: Tensor, col: Tensor) -> Tensor:
    """The place of the last edge with each pair of ends, by ``col`` and then by ``row``."""
    pairs, order = (col.long() << 32 | row).sort(stable=True)
    return order[pairs.diff(append=pairs[-1:] + 1) != 0]
