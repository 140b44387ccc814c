"""PyG's graphs as the input of a sampler program, and its blocks as ``Data``."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.loader.utils import filter_data, filter_hetero_data

from adaptive_gnn.sampling.programs.blocks import EdgesOfType, NodesOfType
from adaptive_gnn.sampling.programs.given_graphs import TypedEdges
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.sampling.validation import checked_edges


def _edge_index(store: Any, name: str) -> Tensor:
    if "edge_index" not in store:
        raise ValueError(f"{name} has no edge_index; pass the graph before ToSparseTensor")
    return checked_edges(store.edge_index, (None, None))


def edges_of(graph: Any) -> TypedEdges | tuple[Tensor, int | None]:
    if isinstance(graph, EdgeIndex):
        sizes = graph.sparse_size()
        return unwrap(graph), None if None in sizes else max(sizes)
    if isinstance(graph, TemporalData):
        return graph.edge_index, None
    if isinstance(graph, Data):
        return _edge_index(graph, "this Data"), graph.num_nodes
    if not isinstance(graph, HeteroData):
        raise TypeError(f"g must be one Data, such as dataset[0], got {type(graph).__name__}")
    edges = {name: _edge_index(store, str(name)) for name, store in graph.edge_items()}
    num_nodes = {kind: store.num_nodes or 0 for kind, store in graph.node_items()}
    return TypedEdges(num_nodes, {name: (ends[0], ends[1]) for name, ends in edges.items()})


def _with_attributes(
    graph: Any, nodes: dict[Any, NodesOfType], edges: dict[Any, EdgesOfType]
) -> Any:
    ids = {kind: part.ids for kind, part in nodes.items()}
    row, col = ({name: part.edge_index[i] for name, part in edges.items()} for i in range(2))
    fields = ids, row, col, {name: part.ids for name, part in edges.items()}
    if isinstance(graph, HeteroData):
        return filter_hetero_data(graph, *fields)
    if isinstance(graph, Data):
        return filter_data(graph, *(field[None] for field in fields))
    if isinstance(graph, TemporalData):
        events = graph[edges[None].ids].to_dict()
        return Data(**{key: value for key, value in events.items() if key not in ("src", "dst")})
    return Data() if None in nodes else HeteroData()


def to_data(nodes: dict[Any, NodesOfType], edges: dict[Any, EdgesOfType], graph: Any) -> Any:
    """As from PyG's loaders, a graph's own ``n_id`` and ``e_id`` stand."""
    data = _with_attributes(graph, nodes, edges)
    for kind, part in nodes.items():
        store = data if kind is None else data[kind]
        if "n_id" not in store:
            store.n_id = part.ids
        store.num_nodes, store.num_dst = len(part.ids), part.num_dst
        store.input_id, store.batch_size = part.input_ids, len(part.input_ids)
        if part.seed_index is not None:
            store.batch = part.seed_index
        for name, rows in part.inputs.items():
            store[f"seed_{name}"] = rows
    for name, (edge_index, ids, weights) in edges.items():
        store = data if name is None else data[name]
        if "e_id" not in store:
            store.e_id = ids
        store.edge_index, store.edge_values = edge_index, weights
    return data
