"""Takes a DGL graph apart for ``adaptive_gnn.storage.convert``."""

from __future__ import annotations

from typing import Any

import dgl

from adaptive_gnn.storage.readers.sources import InputError, Parts

_FEATURES = ("feat", "features", "feature", "x")
_LABELS = ("label", "labels", "y")


def take_apart(graph: Any) -> Parts:
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(
            f"graph must be one DGLGraph, such as dataset[0], got {type(graph).__name__}"
        )
    if not graph.is_homogeneous:
        raise InputError("a store has one type of node and edge; pass dgl.to_homogeneous(graph)")
    src, dst = graph.edges(order="eid")
    others = [f"edata[{key!r}]" for key in graph.edata]
    return Parts(src, dst, graph.num_nodes(), dict(graph.ndata), _FEATURES, _LABELS, others)
