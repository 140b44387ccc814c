"""One hop over all edge types: drawing edges, leaving some out, and numbering their nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn_dgl.relations import Ends
from adaptive_gnn_dgl.sampling import graphs
from adaptive_gnn_dgl.sampling.arguments import as_floats, dgl_errors
from adaptive_gnn_dgl.sampling.layout import Layout, hand_down, layout_of, lists_of

_WEIGHTS_A_CALL, _WEIGHTS_A_CALL_ON_GPU = 2**16, 2**22


class Drawn(NamedTuple):
    """The edges of one type."""

    neighbours: Tensor
    owners: Tensor
    """The place among the seeds of the node that drew each edge. Ascending."""
    edge_ids: Tensor

    @classmethod
    def nothing(cls, layout: Layout) -> Drawn:
        return cls(layout.no_ids(), layout.no_ids(), layout.no_ids())

    def at(self, places: Tensor) -> Drawn:
        return Drawn(*(ids.index_select(0, places) for ids in self))

    def allowed(self, excluded: Tensor) -> Tensor:
        """The places of the edges whose ids are not among ``excluded``, which is not empty."""
        ordered = excluded.sort().values.to(self.edge_ids.dtype)
        places = torch.searchsorted(ordered[:-1], self.edge_ids)
        return (ordered.index_select(0, places) != self.edge_ids).nonzero().squeeze(1)

    def without(self, excluded: Tensor | None) -> Drawn:
        return self if excluded is None else self.at(self.allowed(excluded))


def prepare(lists: Adjacency, weights: Tensor, uses: int = 1) -> Weights:
    with dgl_errors():
        return Weights(lists, as_floats(weights), uses, "prob")


def repays_all_weights(g: Any, calls: int = 1) -> bool:
    """Whether preparing every weight costs less than an `excerpt` in each of so many calls."""
    layout = layout_of(g)
    a_call = _WEIGHTS_A_CALL if layout.is_on_host else _WEIGHTS_A_CALL_ON_GPU
    return layout.total_edges <= calls * a_call


def excerpt(lists: Adjacency, seeds: Tensor, weights: Tensor) -> tuple[Weights, Tensor, Tensor]:
    """The seeds' lists alone, with their weights; the seeds' rows there; and its edges' own ids.

    Weights may change between calls, and reading all of them would cost more than sampling.
    """
    every = sample_hop(lists, seeds, -1, Key(0))
    local = Adjacency(every.offsets, every.neighbours, None, lists.num_cols)
    local.max_degree = lists.max_degree
    prepared = prepare(local, weights.index_select(0, every.edge_ids), uses=0)
    return prepared, torch.arange(local.num_rows, device=local.device), every.edge_ids


def _draw_weighted(
    lists: Adjacency, seeds: Tensor, fanout: int, key: Key, weights: Tensor, replace: bool
) -> Drawn:
    local, rows, edge_ids = excerpt(lists, seeds, weights)
    picks = sample_hop(local.adjacency, rows, fanout, key, weights=local, replace=replace)
    return Drawn(picks.neighbours, picks.owners, edge_ids.index_select(0, picks.edge_ids))


def draw(
    g: Any,
    seeds: Sequence[Tensor],
    fanouts: Sequence[int],
    key: Key,
    direction: str,
    weights: Sequence[Tensor | None],
    replace: bool,
    excluded: Sequence[Tensor | None],
) -> list[Drawn]:
    """``seeds``, which are in range, go by node type, and the other lists by edge type."""
    layout, hop = layout_of(g), []
    for etype, (own, _) in enumerate(layout.sides(direction)):
        if not (fanouts[etype] and layout.num_edges[etype] and seeds[own].shape[0]):
            hop.append(Drawn.nothing(layout))
            continue
        arguments = lists_of(g, etype, direction), seeds[own], fanouts[etype], key.derive(etype)
        if (values := weights[etype]) is None or repays_all_weights(g):
            prepared = None if values is None else prepare(arguments[0], values)
            drawn = Drawn(*sample_hop(*arguments, weights=prepared, replace=replace)[:3])
        else:
            drawn = _draw_weighted(*arguments, values, replace)
        hop.append(drawn.without(excluded[etype]))
    return hop


def number(
    known: Sequence[Tensor], ids: Sequence[Tensor], ntypes: Sequence[int], sizes: Sequence[int]
) -> tuple[list[Tensor], list[Tensor]]:
    """The nodes of each type, ``known`` ones first, and the places among them of all ``ids``.

    ``ids[i]`` are nodes of the type ``ntypes[i]``.
    """
    nodes, places = [], list(ids)
    for ntype, first in enumerate(known):
        parts = [i for i, of in enumerate(ntypes) if of == ntype and ids[i].shape[0]]
        if not parts:
            nodes.append(first.clone())
            continue
        keys = torch.cat([ids[i] for i in parts]) if len(parts) > 1 else ids[parts[0]]
        reached, numbers = relabel(keys, first, sizes[ntype])
        nodes.append(reached.to(first.dtype, copy=True))  # it is a view of a larger buffer
        for i, part in zip(parts, numbers.split([ids[i].shape[0] for i in parts]), strict=True):
            places[i] = part.clone() if len(parts) > 1 else numbers
    return nodes, places


def reach(
    g: Any, seeds: Sequence[Tensor], hop: Sequence[Drawn], direction: str = "in"
) -> tuple[list[Tensor], list[Tensor]]:
    """As ``number``, for the seeds and the neighbours that they drew."""
    layout = layout_of(g)
    ntypes = [other for _, other in layout.sides(direction)]
    return number(seeds, [drawn.neighbours for drawn in hop], ntypes, layout.num_nodes)


def as_block(
    g: Any,
    seeds: Sequence[Tensor],
    hop: Sequence[Drawn],
    direction: str = "in",
    copy_ndata: bool = True,
    copy_edata: bool = True,
) -> tuple[Any, list[Tensor]]:
    """The block, and its sources."""
    sources, places = reach(g, seeds, hop, direction)
    edges = [Ends(src, drawn.owners, "v") for src, drawn in zip(places, hop, strict=True)]
    if turned := direction == "out":
        edges = [ends.reversed() for ends in edges]
    edge_ids = [drawn.edge_ids for drawn in hop] if copy_edata else None
    return graphs.block(g, sources, seeds, edges, edge_ids, copy_ndata, turned), sources


def as_frontier(
    g: Any,
    seeds: Sequence[Tensor],
    hop: Sequence[Drawn],
    direction: str,
    copy_ndata: bool,
    copy_edata: bool,
) -> Any:
    edges = [
        Ends(drawn.neighbours, seeds[own].index_select(0, drawn.owners))
        for (own, _), drawn in zip(layout_of(g).sides(direction), hop, strict=True)
    ]
    if direction == "out":
        edges = [ends.reversed() for ends in edges]
    edge_ids = [drawn.edge_ids for drawn in hop] if copy_edata else None
    frontier = graphs.frontier(g, edges, edge_ids, copy_ndata)
    counts = [drawn.owners.shape[0] for drawn in hop]
    hand_down(g, frontier, counts, seeds if direction == "in" else [])
    return frontier
