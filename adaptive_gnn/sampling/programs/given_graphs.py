"""Whatever a user gives as the graph of a program, as one set of neighbour lists."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph, frameworks
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.programs.type_ranges import Ranges, Types


class TypedEdges(NamedTuple):
    """A graph with types, as an integration describes it. Nothing has been checked."""

    num_nodes: Mapping[Any, int]
    ends: Mapping[tuple[Any, Any, Any], tuple[Tensor, Tensor]]


class GivenGraph(NamedTuple):
    lists: Adjacency
    types: Types | None = None

    def seeds(self, given: Any) -> Any:
        """From ``(type, ids)`` or ``{type: ids}``, the ids in ``lists``."""
        if self.types is None:
            return given
        nodes = self.types.nodes
        if isinstance(given, tuple) and len(given) == 2:
            given = dict([given])
        elif not isinstance(given, Mapping):
            if len(nodes) > 1:
                raise TypeError(f"seeds must be (type, ids), with a type of {list(nodes.counts)}")
            given = dict.fromkeys(nodes.counts, given)
        parts = [torch.empty(0, dtype=torch.int64, device=self.lists.device)]
        for kind, ids in given.items():
            count = nodes.counts[nodes.find(kind, "seeds")]
            parts.append(self.lists.checked_ids(ids, count, "seeds") + nodes.starts[kind])
        return torch.cat(parts)

    def tensor(self, given: Any, name: str) -> Any:
        """From a tensor for each type of node or of edge, one that is indexed by id."""
        if self.types is None or not isinstance(given, Mapping):
            return given
        nodes, edges = self.types
        return (nodes if given.keys() & nodes.counts.keys() else edges).joined(given, name)


def join(graph: TypedEdges) -> GivenGraph:
    """The ids run through the types in order, so each node's edges are grouped by type."""
    if not graph.ends:
        raise ValueError("g has no type of edge")
    first = checks.index(next(iter(graph.ends.values()))[0], "g")
    with building(first):
        nodes = Ranges("node", graph.num_nodes, first.device)
        sources, targets = joined = list[Tensor](), list[Tensor]()
        for name, ends in graph.ends.items():
            for kind, ids, parts in zip(name[::2], ends, joined, strict=True):
                if checks.index(ids, f"the edges {name}").device != first.device:
                    raise ValueError(f"g has edges on both {first.device} and {ids.device}")
                (surveyed,) = survey(ids[None])
                surveyed.check(nodes.counts[nodes.find(kind, str(name))], f"the edge type {name}")
                parts.append(surveyed.values.long() + nodes.starts[kind])
        edges = Ranges("edge", {k: len(src) for k, (src, _) in graph.ends.items()}, first.device)
        whole = Graph.from_edges(torch.cat(sources), torch.cat(targets), sum(nodes.counts.values()))
    return GivenGraph(Adjacency.of(whole, "in"), Types(nodes, edges))


def _from_edge_index(edge_index: Tensor, num_nodes: int | None) -> Graph:
    if edge_index.layout != torch.strided or edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(
            "an edge_index must be dense and have the shape [2, edges], "
            f"got {edge_index.layout} of the shape {list(edge_index.shape)}"
        )
    return Graph.from_edges(edge_index[0], edge_index[1], num_nodes)


def open_graph(g: Any, num_nodes: int | None = None) -> GivenGraph:
    """An integration's ``edges_of`` gives ``TypedEdges``, or an ``edge_index`` and its nodes."""
    if isinstance(g, GivenGraph):
        return g
    num_nodes = None if num_nodes is None else checks.size(num_nodes, "num_nodes")
    own = None
    if framework := frameworks.framework_of(g):
        found = frameworks.integration(framework, "programs").edges_of(g)
        if isinstance(found, TypedEdges):
            if num_nodes is not None:
                raise ValueError("num_nodes cannot be given for a graph with types")
            return join(found)
        g, own = found
    if isinstance(g, Tensor):
        g = _from_edge_index(g, num_nodes if own is None else own)
    if not isinstance(g, Graph):
        raise TypeError(
            "g must be an adaptive_gnn.Graph, an edge_index, a Data, a HeteroData or a DGLGraph, "
            f"got {type(g).__name__}"
        )
    lists = Adjacency.of(g, "in")
    lists.check_square("a sampler program")
    if num_nodes not in (None, lists.num_rows):
        raise ValueError(f"num_nodes is {num_nodes}, but g has {lists.num_rows} nodes")
    return GivenGraph(lists)
