from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import checks, reporting
from adaptive_gnn.device import availability
from adaptive_gnn.geometry import operators
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.walks import walk


def _walks(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    length: int,
    p: float,
    q: float,
    sorts: bool,
    num_nodes: int | None,
    lists_edges: bool,
) -> tuple[Tensor, Tensor]:
    device = row.device
    if reason := availability.obstacle(device):
        reporting.fall_back("random_walk", reason)
        availability.warn_once_of_missing_kernels()
        row, col, start = row.cpu(), col.cpu(), start.cpu()
    if num_nodes is None:
        num_nodes = max(int(torch.cat([row, col, start, start.new_zeros(1)]).max()), 0) + 1
    size = checks.size(num_nodes, "num_nodes")
    if sorts and lists_edges and row.shape == col.shape:  # their order shows only in their ids
        order = (row.long() * size + col).argsort()
        row, col = row[order], col[order]
    lists = Adjacency.of(Graph.from_edges(row, col, size), "out")
    starts = lists.checked_ids(start, size, "start")
    rules: dict[str, Any] = {"reverse_test": True, "dead_end": "stay", "edge_ids": lists_edges}
    nodes, edges = walk(lists, starts, length, make_key(), p=p, q=q, **rules)
    reporting.operator_calls["random_walk", row.device.type] += 1
    return nodes.to(device), (nodes.new_empty(0) if edges is None else edges).to(device)


def _shapes(_: Tensor, __: Tensor, start: Tensor, length: int, *rest: Any) -> tuple[Tensor, ...]:
    shapes = (len(start), length + 1), (len(start), length) if rest[-1] else (0,)
    return tuple(start.new_empty(shape, dtype=torch.int64) for shape in shapes)


operators.define(
    "walks(Tensor row, Tensor col, Tensor start, int length, float p, float q, bool sorts, "
    "SymInt? num_nodes, bool lists_edges) -> (Tensor, Tensor)",
    _walks,
    _shapes,
    operators.RANDOM,
)


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """node2vec's walks from ``row`` to ``col``. At a dead end a walker stays, by the edge -1.

    With ``coalesced``, edges are numbered in the order of their ends, and otherwise as given.
    """
    nodes, edges = torch.ops.adaptive_gnn_geometry.walks(
        row, col, start, walk_length, p, q, coalesced, num_nodes, return_edge_indices
    )
    if return_edge_indices:
        return nodes, edges
    return nodes
