"""Makes DGL's graphs and blocks from sampled edges, without waiting for the device.

The tensors are not copied and not checked: they must be in range, and nobody else's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from dgl import EID, NID, DGLGraph, utils
from dgl import heterograph_index as indices
from dgl._ffi.object_generic import convert_to_object
from dgl.frame import Column, Frame, Scheme
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.sampling.gathering import as_dtype
from adaptive_gnn_dgl import boundary
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.relations import Ends, GraphIndex, vouch_for
from adaptive_gnn_dgl.replacing import module
from adaptive_gnn_dgl.sampling.layout import Layout, hand_down, layout_of

_FORMATS = convert_to_object(["coo", "csr", "csc"])
_Block = module("heterograph").DGLBlock

Sample = tuple[GraphIndex, list[Tensor]]
"""A graph with all nodes of its parent, and the ids that its edges have there."""


def is_mirrored(layout: Layout) -> bool:
    """Whether DGL holds the graph on the host although it is on a GPU."""
    return not HAS_CUDA and not layout.is_on_host


def _blanks(edges: Sequence[Ends], dtype: torch.dtype) -> Iterator[Tensor]:
    """Room on the host for the sources and then the destinations of each edge type."""
    sizes = [ends.src.shape[0] for ends in edges for _ in "uv"]
    return iter(torch.empty(sum(sizes), dtype=dtype, device="cpu").split_with_sizes(sizes))


def index(
    layout: Layout, is_block: bool, sizes: list[int], edges: Sequence[Ends], turned: bool = False
) -> GraphIndex:
    """DGL's structure for the edges of each type, among ``sizes`` nodes of each."""
    units, handed, owed, dtype = [], [], [], layout.dtype
    blanks = _blanks(edges, dtype) if is_mirrored(layout) else None
    for (u, v), ends in zip(layout.block_types if is_block else layout.types, edges, strict=True):
        if blanks is not None:
            src, dst = next(blanks), next(blanks)
            owed += [(src, ends.src), (dst, ends.dst)]
        else:
            src, dst = as_dtype(ends.src, dtype), as_dtype(ends.dst, dtype)
            ends = Ends(src, dst, ends.ascending)
        if turned:
            u, v = u + len(layout.num_nodes), v - len(layout.num_nodes)
        kinds = 1 if u == v else 2
        units.append(
            indices.create_unitgraph_from_coo(kinds, sizes[u], sizes[v], src, dst, _FORMATS)
        )
        handed.append(ends)
    if layout.is_homogeneous and not turned:
        (gidx,) = units
    else:
        metagraph = layout.block_metagraph if is_block else layout.metagraph
        gidx = indices.create_heterograph_from_relations(metagraph, units, utils.toindex(sizes))
    devices.begin_building(edges[0].src.get_device())
    if not turned:
        vouch_for(gidx, handed)
    return boundary.owing(gidx, layout.device, owed) if owed else gidx


def _frames(layout: Layout, parents: list[Any], rows: Sequence[Tensor], name: str) -> list[Any]:
    """The features at these rows, gathered when first read, and the rows under ``name``.

    DGL's helpers for this take longer than all the rest of making a block.
    """
    frames, scheme = [], Scheme((), layout.dtype)
    for parent, ids in zip(parents, rows, strict=True):
        ids = as_dtype(ids, layout.dtype)
        frame = Frame(num_rows=ids.shape[0])
        frame._columns = {key: column.subcolumn(ids) for key, column in parent._columns.items()}
        frame._columns[name] = Column(ids, scheme)
        frame._initializers = parent._initializers
        frame._default_initializer = parent._default_initializer
        frames.append(frame)
    return frames


def frontier(
    g: Any, sample: Sample, seeds: list[Tensor], direction: str, copy_ndata: bool, copy_edata: bool
) -> Any:
    """The graph of one hop. With ``copy_edata``, its edges get their ids and features."""
    gidx, edge_ids = sample
    node_frames = utils.extract_node_subframes(g, None) if copy_ndata else None
    edge_frames = _frames(layout_of(g), g._edge_frames, edge_ids, EID) if copy_edata else None
    result = DGLGraph(gidx, g.ntypes, g.etypes, node_frames, edge_frames)
    hand_down(g, result, [ids.shape[0] for ids in edge_ids], seeds if direction == "in" else [])
    return result


def subgraph(
    g: Any, nodes: Sequence[Tensor], edges: Sequence[Ends], edge_ids: Sequence[Tensor]
) -> Any:
    """The graph of these nodes, with their features. ``edges`` join places in ``nodes``."""
    layout = layout_of(g)
    node_frames = _frames(layout, g._node_frames, nodes, NID)
    edge_frames = _frames(layout, g._edge_frames, edge_ids, EID)
    gidx = index(layout, False, [ids.shape[0] for ids in nodes], edges)
    return DGLGraph(gidx, g.ntypes, g.etypes, node_frames, edge_frames)


def block(
    g: Any,
    sources: Sequence[Tensor],
    destinations: Sequence[Tensor],
    edges: Sequence[Ends],
    edge_ids: Sequence[Tensor] | None,
    copy_ndata: bool = True,
    turned: bool = False,
) -> Any:
    """``edges`` run from places in ``sources`` to places in ``destinations``.

    If ``turned`` they run the other way, which is how DGL's fused sampler returns out-edges.
    """
    sizes = [ids.shape[0] for ids in (*sources, *destinations)]
    gidx = index(layout_of(g), True, sizes, edges, turned)
    return block_around(g, gidx, sources, destinations, edge_ids, copy_ndata)


def block_around(
    g: Any,
    gidx: GraphIndex,
    sources: Sequence[Tensor],
    destinations: Sequence[Tensor],
    edge_ids: Sequence[Tensor] | None,
    copy_ndata: bool = True,
) -> Any:
    layout, nodes = layout_of(g), (*sources, *destinations)
    node_frames = _frames(layout, 2 * g._node_frames, nodes, NID) if copy_ndata else None
    edge_frames = edge_ids and _frames(layout, g._edge_frames, edge_ids, EID)
    return _Block(gidx, (g.ntypes, g.ntypes), g.etypes, node_frames, edge_frames)
