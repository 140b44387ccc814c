"""DGL's graphs as the input of a sampler program, and its blocks as DGL's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dgl
import torch
from torch import Tensor

from adaptive_gnn.sampling.programs.blocks import EdgesOfType, NodesOfType
from adaptive_gnn.sampling.programs.given_graphs import TypedEdges
from adaptive_gnn_dgl.relations import relation_of

_UNTYPED = ("_N", "_E", "_N")


def edges_of(graph: Any) -> TypedEdges | tuple[Tensor, int]:
    if not isinstance(graph, dgl.DGLGraph):
        raise TypeError(f"g must be one DGLGraph, such as dataset[0], got {type(graph).__name__}")
    if graph.is_block:
        raise ValueError("g must be a whole graph, got a block")
    # DGL lists edges by id only for a graph that may have a COO form.
    ends = {
        name: relation_of(graph._graph, number).ends[:2]
        for number, name in enumerate(graph.canonical_etypes)
    }
    if graph.is_homogeneous and _UNTYPED in ends:
        return torch.stack(ends[_UNTYPED]), graph.num_nodes()
    return TypedEdges({kind: graph.num_nodes(kind) for kind in graph.ntypes}, ends)


def _rows(features: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    return {name: values[ids] for name, values in features.items()}


def to_block(nodes: dict[Any, NodesOfType], edges: dict[Any, EdgesOfType], graph: Any) -> Any:
    if None in nodes:
        nodes, edges = {_UNTYPED[0]: nodes[None]}, {_UNTYPED: edges[None]}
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
