"""``to_block``."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import dgl
import torch
from dgl import DGLError, utils
from dgl import backend as F
from dgl import heterograph_index as indices
from torch import Tensor

from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.relations import Ends, relation_of
from adaptive_gnn_dgl.replacing import Seam, module
from adaptive_gnn_dgl.sampling import graphs, hops, routing
from adaptive_gnn_dgl.sampling.layout import layout_of

_EDGES = 2**16
"""From so many on, a block is made faster on our CPU kernels."""


def _nodes(g: Any, nodes: Any, name: str) -> list[Tensor]:
    """Of each type. Unlike DGL's samplers, this function moves them to the graph's device."""
    layout, found = layout_of(g), []
    if not isinstance(nodes, Mapping):
        if len(g.ntypes) > 1:
            raise DGLError(f"{name} must be a dict by node type, since the graph has several")
        nodes = {g.ntypes[0]: nodes}
    for ntype, size in zip(g.ntypes, layout.num_nodes, strict=True):
        ids = nodes[ntype] if ntype in nodes else layout.no_ids()
        if isinstance(ids, Tensor):
            ids = ids.to(layout.device, layout.dtype if name == "src_nodes" else ids.dtype)
        found.append(utils.prepare_tensor(g, ids, name))
        check_ids(found[-1], size, name)
    return found


def _reached(g: Any, edges: list[Ends]) -> list[Tensor]:
    layout = layout_of(g)
    found = [[layout.no_ids()] for _ in layout.num_nodes]
    for (_, ntype), ends in zip(layout.types, edges, strict=True):
        found[ntype].append(ends.dst.to(layout.dtype))
    return [torch.cat(parts).unique() for parts in found]


def _check_complete(given: list[Tensor], needed: list[Tensor], name: str, role: str) -> None:
    for known, nodes in zip(given, needed, strict=True):
        if len(nodes) > len(known):
            raise DGLError(f"{name} must hold every {role}, but lacks {int(nodes[len(known)])}")


def _check_stock(g: Any, block: Any) -> None:
    """DGL numbers a destination that ``dst_nodes`` lacks out of range."""
    name = "dst_nodes must hold every node with an in-edge; the block"
    for etype, (_, ntype) in enumerate(layout_of(g).block_types):
        dst = F.from_dgl_nd(indices._CAPI_DGLHeteroEdges(block._graph, etype, "")(1))
        check_ids(dst, block._node_frames[ntype].num_rows, name)


def _to_block(
    original: Callable[..., Any],
    g: Any,
    dst_nodes: Any = None,
    include_dst_in_src: bool = True,
    src_nodes: Any = None,
) -> Any:
    if routing.is_checked.get():
        return original(g, dst_nodes, include_dst_in_src, src_nodes)
    slower = routing.if_few(layout_of(g).total_edges, _EDGES)
    # DGL overlooks src_nodes if that is a dict.
    if not routing.takes(g, "to_block", slower, must=src_nodes is not None):
        block = original(g, dst_nodes, include_dst_in_src, src_nodes)
        if dst_nodes is not None:
            _check_stock(g, block)
        return block
    layout = layout_of(g)
    edges = [relation_of(g._graph, etype).ends for etype in range(len(layout.types))]
    destinations = _reached(g, edges) if dst_nodes is None else _nodes(g, dst_nodes, "dst_nodes")
    src_types, dst_types = zip(*layout.types, strict=True)
    edges = [
        ends if len(destinations[ntype]) else Ends(layout.no_ids(), layout.no_ids())
        for ends, ntype in zip(edges, dst_types, strict=True)
    ]
    needed, dst = hops.number(destinations, [e.dst for e in edges], dst_types, layout.num_nodes)
    _check_complete(destinations, needed, "dst_nodes", "node with an in-edge")
    if src_nodes is not None:
        known = _nodes(g, src_nodes, "src_nodes")
    else:
        known = destinations if include_dst_in_src else [layout.no_ids()] * len(destinations)
    sources, src = hops.number(known, [e.src for e in edges], src_types, layout.num_nodes)
    if src_nodes is not None:
        _check_complete(known, sources, "src_nodes", "source of the block's edges")
    edge_ids = [torch.arange(len(ids), dtype=layout.dtype, device=layout.device) for ids in src]
    return graphs.block(g, sources, destinations, list(map(Ends, src, dst)), edge_ids)


_USERS = (
    dgl,
    dgl.transforms,
    module("dataloading.neighbor_sampler"),
    module("dataloading.labor_sampler"),
)
SEAMS = [Seam(module("transforms.to_block"), "to_block", _to_block, also=_USERS)]
