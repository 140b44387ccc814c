"""Draws an epoch's neighbourhoods on a graph with several types, many mini-batches at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from dgl import DGLError
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.graph.ids import check_range
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.epochs import drawing
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.relational import RelationalSampler, Seeds
from adaptive_gnn.sampling.stacked import Relation, Stacked
from adaptive_gnn_dgl.relations import kept
from adaptive_gnn_dgl.sampling import arguments, routing
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of


def pays(g: Any, sampler: Any, batch_size: int) -> bool:
    """Whether there are waits to save, and room for the stacked lists and for a whole frontier."""
    layout = layout_of(g)
    if layout.is_on_host and devices.KERNEL_DEVICE != "cpu":
        return False
    inner = [arguments.fanouts(g, k) for k in sampler.fanouts[1:]]
    rows = sum(layout.num_nodes[v] for _, v in layout.types)
    entries = routing.expected_reach(g, batch_size, inner) * len(layout.types) / len(g.ntypes)
    is_loose = policy.is_too_loose(int(min(entries, rows)))
    return policy.may_stack(rows, layout.total_edges) and not is_loose


def _stacked(g: Any) -> Stacked:
    """Node and edge types are known by their numbers."""
    layout = layout_of(g)
    relations = {
        etype: Relation(u, v, lists_of(g, etype, "in")) for etype, (u, v) in enumerate(layout.types)
    }
    return Stacked(relations, dict(enumerate(layout.num_nodes)), {}, layout.device)


def _seeds(g: Any, rows: Any, ntypes: list[str]) -> Seeds:
    """Each of ``rows`` holds a place in ``ntypes`` and an id."""
    nodes = {}
    for place, ntype in enumerate(ntypes):
        ids, kind = rows[rows[:, 0] == place, 1].astype(np.int64), g.get_ntype_id(ntype)
        if len(ids):
            size = layout_of(g).num_nodes[kind]
            check_range(int(ids.min()), int(ids.max()), size, f"nodes[{ntype!r}]", DGLError)
            nodes[kind] = torch.from_numpy(ids)
    return Seeds(nodes)


def _items(g: Any, sample: Neighbourhood) -> int:
    """Its nodes and edges, and the last frontier's nodes once for each edge type into them."""
    entries = sum(sum(sample.node_counts[v][:-1]) for _, v in layout_of(g).types)
    return sum(sample.num_nodes) + sum(sample.num_edges) + entries


def neighbourhoods(
    g: Any, request: Request, seeds: Tensor, ntypes: list[str] | None, width: int, key: Key
) -> Iterator[Neighbourhood]:
    """Of ``width`` seeds each. With ``ntypes``, a seed is a row of a place among them and an id."""
    fanouts = dict(enumerate(zip(*request.fanouts, strict=True)))
    graph = kept(g._graph, "stacked lists", lambda: _stacked(g))
    sampler = RelationalSampler(graph, fanouts, replace=bool(request.replace), expand="all")
    rows = seeds.cpu().numpy()
    if ntypes is None:
        ntypes, rows = g.ntypes, np.stack([np.zeros_like(rows), rows], 1)
    starts, done, size, largest = range(0, len(rows), width), 0, 1, 1
    while due := starts[done : done + size]:
        asked = [_seeds(g, rows[start : start + width], ntypes) for start in due]
        with drawing(size):
            group = sampler.sample(asked, key._replace(batch=done))
        largest = max(largest, *(_items(g, sample) for sample in group))
        done, size = done + size, policy.next_group(size, policy.group_by_largest(largest))
        while group:  # so that this group's memory is free for the next
            yield group.pop(0)
