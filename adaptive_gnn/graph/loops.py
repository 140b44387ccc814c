"""A graph without its own self loops, or with one on every node in their place."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.device import scope
from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids
from adaptive_gnn.graph.refillable import Refillable


def _others(graph: Graph) -> Tensor:
    """The edges that are no loops. It waits."""
    return (graph.ids("u").values != graph.dst.values).nonzero().squeeze(1)


def _dropping(graph: Graph, dropped: Tensor) -> Graph:
    src, dst = graph.ids("u"), graph.dst
    assert isinstance(src, Refillable) and isinstance(dst, Refillable)
    ends = src.without(dropped, graph.num_src), dst.without(dropped, graph.num_dst)
    return Graph.of_ids(*ends, graph.num_src, graph.num_dst)


def _are_loops(graph: Graph) -> Tensor:
    return graph.ids("u").values == graph.dst.values


def _joined(first: Tensor, second: Tensor, size: int | None = None) -> Tensor:
    step = scope.padded()
    if step and any(step.padding.is_padded(len(part)) for part in (first, second)):
        joined: Tensor = step.padding.joined([first, second], size, step)
        return joined
    return torch.cat([first, second])


def _drop_loops(graph: Graph) -> Graph | None:
    if graph.is_refillable:
        return _dropping(graph, _are_loops(graph))
    others = _others(graph)
    if others.shape[0] == graph.num_edges:
        return None
    ends = (graph.ids("u"), graph.dst)
    src, dst = (i.like(i.values.index_select(0, others), i.highest, i.ascending) for i in ends)
    return Graph.of_ids(src, dst, graph.num_src, graph.num_dst)


def without_loops(graph: Graph) -> Graph:
    """The other edges, in their order. The first call waits once."""
    return graph.kept("without loops", _drop_loops) or graph


def _add_loops(graph: Graph) -> Graph:
    step = scope.padded()
    count = (step.padding.least if step else min)(graph.num_src, graph.num_dst)
    kept = graph if graph.is_refillable else _drop_loops(graph) or graph
    dtype = graph.index_dtype if graph.num_edges + count < NARROW_LIMIT else torch.int64
    loops = torch.arange(count, dtype=dtype, device=graph.device)

    def extended(side: str) -> Ids:
        ids = kept.ids(side)
        return ids.like(_joined(ids.values, loops, graph.rows(side)), max(ids.highest, count - 1))

    looped = Graph.of_ids(extended("u"), extended("v"), graph.num_src, graph.num_dst)
    if not graph.is_refillable:
        return looped
    dropped = _joined(_are_loops(graph), torch.zeros_like(loops, dtype=torch.bool))
    return _dropping(looped, step.filled(dropped, True) if step else dropped)


def with_fresh_loops(graph: Graph) -> Graph:
    """The other edges keep their order, and the loops follow. The first call waits once."""
    return graph.kept("fresh loops", _add_loops)


def _find_slots(graph: Graph) -> Tensor | None:
    end = graph.num_edges + min(graph.num_src, graph.num_dst)
    if graph.is_refillable or with_fresh_loops(graph).num_edges == end:
        return None
    return torch.cat([_others(graph), torch.arange(graph.num_edges, end, device=graph.device)])


def slots_of_fresh_loops(graph: Graph) -> Tensor | None:
    """Where each edge of :func:`with_fresh_loops` stands among the given edges followed by the
    new loops; None if that is its own position."""
    return graph.kept("slots", _find_slots)


def _find_loops(graph: Graph) -> Tensor:
    positions = _are_loops(graph).nonzero().squeeze(1)
    return torch.stack([positions, graph.dst.values.index_select(0, positions)])


def given_loops(graph: Graph) -> tuple[Tensor, ...]:
    """The positions of the graph's own loops, and their nodes. The first call waits once."""
    return graph.kept("given loops", _find_loops).unbind()


def values_on_loops(src: Tensor, dst: Tensor, values: Tensor, fill: float, size: int) -> Tensor:
    """For each node, the value of any one of its loops, or ``fill``. It waits for nothing."""
    nodes = torch.where((src == dst) & (src >= 0) & (src < size), src, size)
    return values.new_full((size + 1,), fill).index_put((nodes,), values)[:size]
