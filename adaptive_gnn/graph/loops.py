"""A graph without its own self loops, or with one on every node in their place."""

from __future__ import annotations

import torch

from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building


def without_loops(graph: Graph) -> Graph | None:
    """The other edges, in their order; None if there are no loops. It waits once."""
    ends = graph.ids("u"), graph.dst
    with building(graph.dst.values):
        others = (ends[0].values != ends[1].values).nonzero().squeeze(1)
        if len(others) == graph.num_edges:
            return None
        src, dst = (Ids(i.values.index_select(0, others), 0, i.highest, i.ascending) for i in ends)
    return Graph.of_ids(src, dst, graph.num_src, graph.num_dst)


def _add_loops(graph: Graph) -> Graph:
    count, kept = min(graph.num_src, graph.num_dst), without_loops(graph) or graph
    with building(graph.dst.values):
        dtype = graph.index_dtype if graph.num_edges + count < NARROW_LIMIT else torch.int64
        loops = torch.arange(count, dtype=dtype, device=graph.device)
        sources, destinations = (
            Ids(torch.cat([ids.values, loops]), 0, max(ids.highest, count - 1), False)
            for ids in (kept.ids("u"), kept.dst)
        )
    return Graph.of_ids(sources, destinations, graph.num_src, graph.num_dst)


def with_fresh_loops(graph: Graph) -> Graph:
    """The other edges keep their order, and the loops follow. The first call waits once."""
    looped: Graph | None = graph.derived.get("fresh loops")
    if looped is None:
        looped = graph.derived["fresh loops"] = _add_loops(graph)
    return looped.reused() if graph.dst.reused else looped
