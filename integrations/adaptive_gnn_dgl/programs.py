"""DGL's graphs as the input of a sampler program, and its blocks as DGL's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dgl
import torch
from torch import Tensor

from adaptive_gnn.sampling.programs.blocks import EdgesOfType, NodesOfType
from adaptive_gnn.sampling.programs.given_graphs import TypedEdges


def edges_of(graph: Any) -> TypedEdges | tuple[Tensor, int]:
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(f"g must be one DGLGraph, such as dataset[0], got {type(graph).__name__}")
    if graph.is_block:
        raise ValueError("g must be a whole graph, got a block")
    if graph.is_homogeneous:
        return torch.stack(graph.edges(order="eid")), graph.num_nodes()
    ends = {name: graph.edges(order="eid", etype=name) for name in graph.canonical_etypes}
    return TypedEdges({kind: graph.num_nodes(kind) for kind in graph.ntypes}, ends)


def _rows(features: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    return {name: values[ids] for name, values in features.items()}


def to_block(nodes: dict[Any, NodesOfType], edges: dict[Any, EdgesOfType], graph: Any) -> Any:
    if None in nodes:
        name = ("_N", "_E", "_N") if graph is None else graph.canonical_etypes[0]
        nodes, edges = {name[0]: nodes[None]}, {name: edges[None]}
    dtype = torch.int64 if graph is None else graph.idtype
    # Copies, since DGL's record_stream looks an array up by the address of its allocation.
    ends = {
        name: tuple(side.to(dtype, copy=True) for side in part.edge_index)
        for name, part in edges.items()
    }
    block = dgl.create_block(
        ends,
        {kind: len(part.ids) for kind, part in nodes.items()},
        {kind: part.num_dst for kind, part in nodes.items()},
        device=next(iter(nodes.values())).ids.device,
    )
    for kind, part in nodes.items():
        columns = {} if graph is None else _rows(graph.nodes[kind].data, part.ids)
        columns |= {f"seed_{name}": rows for name, rows in part.inputs.items()}
        columns[dgl.NID] = part.ids.to(dtype)
        if part.seed_index is not None:
            columns["batch"] = part.seed_index
        for key, rows in columns.items():
            block.srcnodes[kind].data[key] = rows
            block.dstnodes[kind].data[key] = rows[: part.num_dst]
    for name, (_, ids, weights) in edges.items():
        columns = {} if graph is None else _rows(graph.edges[name].data, ids)
        block.edges[name].data.update(columns | {dgl.EID: ids.to(dtype), "edge_values": weights})
    return block
