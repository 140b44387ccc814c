"""Takes a DGL graph apart for ``adaptive_gnn.storage.convert``."""

from __future__ import annotations

from typing import Any

import dgl

from adaptive_gnn.storage.readers.sources import InputError, Parts

_KEYS = {"features": ("feat", "features", "feature", "x"), "labels": ("label", "labels", "y")}


def take_apart(graph: Any) -> Parts:
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(
            f"graph must be one DGLGraph, such as dataset[0], got {type(graph).__name__}"
        )
    if not graph.is_homogeneous:
        raise InputError("a store has one type of node and edge; pass dgl.to_homogeneous(graph)")
    src, dst = graph.edges(order="eid")
    unused, values = dict(graph.ndata), {}
    for role, keys in _KEYS.items():
        if key := next((key for key in keys if key in unused), None):
            values[role] = unused.pop(key)
    others = [*unused, *(f"edata[{key!r}]" for key in graph.edata)]
    return Parts(src, dst, graph.num_nodes(), values, others)
