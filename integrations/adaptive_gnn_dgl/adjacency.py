"""``g.adj()``, whose matrix has new indices each time. The graph keeps what is known of them."""

from __future__ import annotations

from collections.abc import Callable
from inspect import isfunction
from typing import Any

import torch
from dgl import DGLGraph

from adaptive_gnn.capture.eligibility import index_obstacle
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.device import mode
from adaptive_gnn.graph import records
from adaptive_gnn_dgl.relations import kept
from adaptive_gnn_dgl.replacing import module, opaque


def _adj(original: Callable[..., Any], g: Any, etype: Any = None, eweight_name: Any = None) -> Any:
    """DGL's own method finds no weights on a graph with one type of edge."""
    sparse = module("sparse")
    if not isfunction(torch.ops.dgl_sparse.from_coo):  # DGL's own library has loaded
        raise Declined
    number, (source, _, destination) = g.get_etype_id(etype), g.to_canonical_etype(etype)
    pair = torch.stack(g.edges(etype=etype))
    if not (index_obstacle(pair, 2) or mode.replayed_step()):
        known = kept(g._graph, f"indices of {number}", lambda: records.lookup_pair(pair))
        records.remember_pair(pair, known)
    if eweight_name is None:
        values = torch.ones(pair.shape[1], device=pair.device)
    else:
        values = g._edge_frames[number][eweight_name]
    return sparse.spmatrix(pair, values, (g.num_nodes(source), g.num_nodes(destination)))


SEAMS = [opaque(DGLGraph, "adj", _adj)]
