"""A graph with its own self loops replaced by one for every node."""

from __future__ import annotations

import torch

from adaptive_gnn.graph import Graph
from adaptive_gnn.structure.ids import NARROW_LIMIT, Ids, building


def _add_loops(graph: Graph) -> Graph:
    count, src, dst = min(graph.num_src, graph.num_dst), graph._ids("u"), graph._dst
    with building(dst.values):
        kept, others = [src.values, dst.values], (src.values != dst.values).nonzero().squeeze(1)
        if others.shape[0] < graph.num_edges:
            kept = [values.index_select(0, others) for values in kept]
        dtype = graph._index_dtype if graph.num_edges + count < NARROW_LIMIT else torch.int64
        loops = torch.arange(count, dtype=dtype, device=graph.device)
        sources, destinations = (
            Ids(torch.cat([values, loops]), 0, max(ids.highest, count - 1), False)
            for values, ids in zip(kept, (src, dst), strict=True)
        )
    return Graph._from_ids(sources, destinations, graph.num_src, graph.num_dst)


def with_fresh_loops(graph: Graph) -> Graph:
    """The other edges keep their order, and the loops follow. The first call waits once."""
    looped: Graph | None = graph._derived.get("fresh loops")
    if looped is None:
        looped = graph._derived["fresh loops"] = _add_loops(graph)
    return looped._reused() if graph._dst.reused else looped
