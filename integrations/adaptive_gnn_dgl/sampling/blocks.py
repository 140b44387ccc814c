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

from adaptive_gnn.sampling.numbering import relabel_by_type
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.relations import Ends, relation_of
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import graphs, routing, stock_kernels
from adaptive_gnn_dgl.sampling.layout import layout_of


def _nodes(g: Any, nodes: Any, name: str) -> list[Tensor]:
    """The nodes of each type. Unlike DGL's samplers, ``to_block`` moves them to the graph."""
    layout, found = layout_of(g), []
    if not isinstance(nodes, Mapping):
        if len(g.ntypes) > 1:
            raise DGLError(f"{name} must be a dict by node type, since the graph has several")
        nodes = {g.ntypes[0]: nodes}
    for ntype in g.ntypes:
        ids = nodes[ntype] if ntype in nodes else layout.no_ids()
        if isinstance(ids, Tensor):
            ids = ids.to(layout.device, layout.dtype if name == "src_nodes" else ids.dtype)
        found.append(utils.prepare_tensor(g, ids, name))
    return found


def _in_range(g: Any, nodes: list[Tensor], name: str) -> list[Tensor]:
    for ids, size in zip(nodes, layout_of(g).num_nodes, strict=True):
        check_ids(ids, size, name)
    return nodes


def _by_destination(g: Any, ends: list[Tensor]) -> list[Tensor]:
    """The destinations of the edges, from a list by edge type to one by node type."""
    layout = layout_of(g)
    found: list[list[Tensor]] = [[] for _ in layout.num_nodes]
    for (_, ntype), ids in zip(layout.types, ends, strict=True):
        found[ntype].append(ids.to(layout.dtype))
    return [ids[0] if len(ids) == 1 else torch.cat(ids or [layout.no_ids()]) for ids in found]


def _destinations(g: Any, etype: int) -> Tensor:
    ids: Tensor = F.from_dgl_nd(indices._CAPI_DGLHeteroEdges(g._graph, etype, "")(1))
    return ids


def _stock_destinations(g: Any) -> list[Tensor]:
    return _by_destination(g, [_destinations(g, etype) for etype in range(len(g.etypes))])


def _check_complete(given: list[Tensor], needed: list[Tensor], name: str, role: str) -> None:
    for known, nodes in zip(given, needed, strict=True):
        if len(nodes) > len(known):
            raise DGLError(f"{name} must hold every {role}, but lacks {int(nodes[len(known)])}")


def _were_seeds(g: Any, nodes: list[Tensor]) -> bool:
    seeds = layout_of(g).seeds
    return bool(seeds) and all(
        (ids is seen and ids._version == version) or ids.shape[0] == seen.shape[0] == 0
        for ids, (seen, version) in zip(nodes, seeds, strict=True)
    )


def _check_before(g: Any, nodes: list[Tensor]) -> None:
    """On a GPU, DGL's kernel fails or hangs at a destination that ``dst_nodes`` lacks."""
    sizes, nodes = layout_of(g).num_nodes, _in_range(g, nodes, "dst_nodes")
    for given, needed, size in zip(nodes, _stock_destinations(g), sizes, strict=True):
        if needed.shape[0] and given.shape[0]:  # a type without any is left out
            is_absent = torch.ones(size, dtype=torch.bool, device=given.device)
            lacking = is_absent.index_fill_(0, given.long(), False).index_select(0, needed)
            if lacking.any():
                node = int(needed[lacking][0])
                raise DGLError(f"dst_nodes must hold every node with an in-edge, but lacks {node}")


def _check_after(g: Any, block: Any) -> None:
    """On the CPU, DGL numbers a destination that ``dst_nodes`` lacks out of range."""
    name = "dst_nodes must hold every node with an in-edge; the block"
    for etype, (_, ntype) in enumerate(layout_of(g).block_types):
        check_ids(_destinations(block, etype), block._node_frames[ntype].num_rows, name)


def _on_stock_kernel(g: Any, dst_nodes: Any, include_dst_in_src: bool) -> Any:
    if dst_nodes is None:
        nodes = [ids.unique() for ids in _stock_destinations(g)]
    else:
        nodes = _nodes(g, dst_nodes, "dst_nodes")
        if not layout_of(g).is_on_host and not _were_seeds(g, nodes):
            _check_before(g, nodes)
    gidx, sources, arrays = stock_kernels.block(g._graph, nodes, include_dst_in_src)
    return graphs.block_around(g, gidx, sources, nodes, [F.from_dgl_nd(ids) for ids in arrays])


def _to_block(
    original: Callable[..., Any],
    g: Any,
    dst_nodes: Any = None,
    include_dst_in_src: bool = True,
    src_nodes: Any = None,
) -> Any:
    if routing.is_checked.get():
        return original(g, dst_nodes, include_dst_in_src, src_nodes)
    layout = layout_of(g)
    # DGL overlooks src_nodes if that is a dict.
    if not routing.takes(g, "to_block", routing.for_block(g), must=src_nodes is not None):
        if is_blocked := routing.obstacle(g):
            block = original(g, dst_nodes, include_dst_in_src, src_nodes)
        else:
            block = _on_stock_kernel(g, dst_nodes, include_dst_in_src)
        if dst_nodes is not None and (is_blocked or layout.is_on_host):
            _check_after(g, block)
        return block
    edges = [relation_of(g._graph, etype).ends for etype in range(len(layout.types))]
    if dst_nodes is None:
        destinations = [ids.unique() for ids in _by_destination(g, [e.dst for e in edges])]
    else:
        destinations = _in_range(g, _nodes(g, dst_nodes, "dst_nodes"), "dst_nodes")
    src_types, dst_types = zip(*layout.types, strict=True)
    edges = [
        ends if len(destinations[ntype]) else Ends(layout.no_ids(), layout.no_ids())
        for ends, ntype in zip(edges, dst_types, strict=True)
    ]
    needed, dst = relabel_by_type(destinations, [e.dst for e in edges], dst_types, layout.num_nodes)
    _check_complete(destinations, needed, "dst_nodes", "node with an in-edge")
    if src_nodes is not None:
        known = _in_range(g, _nodes(g, src_nodes, "src_nodes"), "src_nodes")
    else:
        known = destinations if include_dst_in_src else [layout.no_ids()] * len(destinations)
    sources, src = relabel_by_type(known, [e.src for e in edges], src_types, layout.num_nodes)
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
SEAMS = [opaque(module("transforms.to_block"), "to_block", _to_block, also=_USERS)]
