"""Cuts a graph into parts of about equal weight with few edges between them, by METIS."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.graph.ids import check_range
from adaptive_gnn.sampling import arguments

_LEVELS, _MOST_IN_ALL = 2**10, 2**29
"""The largest weight that floats become; and a bound on the total, as METIS may add in 32 bits."""


def _whole(weights: Tensor, count: int, name: str) -> Any:
    """Integers in about the same proportions. With negative weights, the least counts as 0."""
    values = weights.detach().flatten().double().cpu().numpy()
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(f"{name} must be {count} finite numbers, got {len(values)} or a NaN")
    values = values - values.min(initial=0)
    if not values.any():
        return np.ones(count, dtype=np.int64)
    if weights.is_floating_point():
        values = values / values.max() * _LEVELS
    return np.ceil(values * min(_MOST_IN_ALL / values.sum(), 1)).astype(np.int64)


def parts_of(
    src: Tensor,
    dst: Tensor,
    num_nodes: int,
    num_parts: int,
    recursive: bool = False,
    edge_weights: Tensor | None = None,
    node_weights: Tensor | None = None,
) -> Tensor:
    """The part of each node. Some parts may be empty.

    METIS corrupts memory on directed edges, loops or repeats, so it gets the simple graph.
    """
    import pymetis
    from scipy.sparse import coo_matrix

    num_parts = arguments.positive(num_parts, "num_parts")
    row, col = src.numpy(force=True), dst.numpy(force=True)
    for ids in (row, col):
        check_range(int(ids.min(initial=0)), int(ids.max(initial=-1)), num_nodes, "edge_index")
    if num_parts >= num_nodes:
        return torch.arange(num_nodes, device=src.device)
    links = row != col
    costs = np.ones(len(row), dtype=bool)
    if edge_weights is not None:
        costs = _whole(edge_weights, len(row), "the edges' weights").clip(min=1)
    directed = coo_matrix((costs[links], (row[links], col[links])), (num_nodes,) * 2).tocsr()
    graph, whole = directed + directed.T, pymetis.zero_copy_dtype()
    options: dict[str, Any] = {"recursive": bool(recursive)}
    if edge_weights is not None and graph.nnz:
        options["eweights"] = graph.data.astype(whole)
    if node_weights is not None:
        options["vweights"] = _whole(node_weights, num_nodes, "node_weight").astype(whole)
    lists = pymetis.CSRAdjacency(graph.indptr.astype(whole), graph.indices.astype(whole))
    parts = np.array(pymetis.part_graph(num_parts, lists, **options).vertex_part, dtype=np.int64)
    reporting.operator_calls["METIS partition", "cpu"] += 1
    return torch.from_numpy(parts).to(src.device)
