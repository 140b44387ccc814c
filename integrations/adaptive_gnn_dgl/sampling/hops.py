"""One hop over all edge types: drawing edges, leaving some out, and numbering their nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel_by_type
from adaptive_gnn.sampling.one_hop import Edges, excerpt, sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn_dgl.relations import Ends
from adaptive_gnn_dgl.sampling import graphs
from adaptive_gnn_dgl.sampling.arguments import Request, prepared
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.seeding import draw_key


def no_edges(g: Any) -> Edges:
    return Edges(*(layout_of(g).no_ids() for _ in Edges._fields))


def without(edges: Edges, excluded: Tensor | None) -> Edges:
    return edges if excluded is None else edges.at(edges.allowed(excluded))


def reads_all_weights(g: Any) -> bool:
    layout = layout_of(g)
    return policy.all_weights_pay(layout.total_edges, layout.is_on_host)


def weigh(
    lists: Adjacency, seeds: Tensor, values: Tensor | None, reads_all: bool
) -> tuple[Adjacency, Tensor, Weights | None, Tensor | None]:
    """The lists to draw from, the seeds' rows there, their weights, and an excerpt's edge ids."""
    if values is None or reads_all:
        return lists, seeds, None if values is None else prepared(lists, values), None
    lists, rows, ids = excerpt(lists, seeds)
    return lists, rows, prepared(lists, values.index_select(0, ids), uses=0), ids


def edges_of(picks: Any, ids: Tensor | None) -> Edges:
    """What was drawn from the result of `weigh`, under the graph's own ids."""
    own = picks.edge_ids if ids is None else ids.index_select(0, picks.edge_ids)
    return Edges(picks.neighbours, picks.owners, own)


def draw(g: Any, seeds: Sequence[Tensor], request: Request, key: Key) -> list[Edges]:
    """The edges of each type in the hop ``key.hop``. ``seeds`` are in range, and by node type."""
    layout, hop = layout_of(g), []
    for etype, (own, _) in enumerate(layout.sides(request.direction)):
        fanout = request.fanouts[key.hop][etype]
        if not (fanout and layout.num_edges[etype] and seeds[own].shape[0]):
            hop.append(no_edges(g))
            continue
        lists, values = lists_of(g, etype, request.direction), request.weights[etype]
        lists, rows, weights, ids = weigh(lists, seeds[own], values, reads_all_weights(g))
        own_key, replace = key.derive(etype), request.replace
        picks = sample_hop(lists, rows, fanout, own_key, weights=weights, replace=replace)
        hop.append(without(edges_of(picks, ids), request.excluded[etype]))
    return hop


def layers(
    g: Any, seeds: list[Tensor], request: Request
) -> Iterator[tuple[list[Tensor], list[Tensor], list[Ends], list[Tensor]]]:
    """From the seeds outwards, each block's sources, destinations, edges and their ids."""
    layout, key = layout_of(g), draw_key()
    ntypes = [other for _, other in layout.sides(request.direction)]
    for number in range(len(request.fanouts)):
        hop = draw(g, seeds, request, key._replace(hop=number))
        neighbours = [drawn.neighbours for drawn in hop]
        sources, places = relabel_by_type(seeds, neighbours, ntypes, layout.num_nodes)
        edges = [Ends(src, drawn.owners, "v") for src, drawn in zip(places, hop, strict=True)]
        if request.direction == "out":
            edges = [ends.reversed() for ends in edges]
        yield sources, seeds, edges, [drawn.edge_ids for drawn in hop]
        seeds = sources


def as_sample(g: Any, seeds: list[Tensor], hop: list[Edges], direction: str) -> graphs.Sample:
    layout = layout_of(g)
    edges = [
        Ends(drawn.neighbours, seeds[own].index_select(0, drawn.owners))
        for (own, _), drawn in zip(layout.sides(direction), hop, strict=True)
    ]
    if direction == "out":
        edges = [ends.reversed() for ends in edges]
    return graphs.index(layout, False, layout.num_nodes, edges), [drawn.edge_ids for drawn in hop]
