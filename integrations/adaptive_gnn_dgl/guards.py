"""Raises for ids with which DGL would read outside its arrays and crash the process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from dgl import DGLError, convert
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor

from adaptive_gnn.graph.ids import check_range
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl.replacing import module, opaque


def check_ids(ids: Any, size: int, name: str) -> None:
    """What is not integers at all is left for DGL to refuse."""
    try:
        ids = ids if isinstance(ids, Tensor) else torch.as_tensor(ids)
    except (TypeError, ValueError, RuntimeError):
        return
    if ids.dtype in (torch.int32, torch.int64) and ids.numel():
        if ids.is_cuda and ids.numel() <= policy.COPIED_IDS:
            ids = ids.cpu()
        lowest, highest = map(int, ids.aminmax())
        check_range(lowest, highest, size, name, DGLError)


def _check_compressed(indptr: Tensor, neighbours: Tensor, eids: Tensor) -> None:
    count = len(neighbours)
    if len(indptr) and (indptr[0] != 0 or indptr[-1] != count or (indptr.diff() < 0).any()):
        raise DGLError(f"indptr must rise from 0 to the number of edges, {count}, got {indptr}")
    check_ids(eids, count, "the list of edge ids")
    if len(eids) and not (len(eids) == count and eids.bincount(minlength=count).all()):
        raise DGLError(f"the list of edge ids must be empty or name each of {count} edges once")


def _create_from_edges(
    original: Callable[..., Any],
    sparse_fmt: str,
    arrays: tuple[Tensor, ...],
    utype: str,
    etype: str,
    vtype: str,
    urange: int,
    vrange: int,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if sparse_fmt != "coo":
        _check_compressed(*arrays)
        check_ids(arrays[1], urange if sparse_fmt == "csc" else vrange, "indices")
    elif any(ids.numel() and ids.min().item() < 0 for ids in arrays):  # DGL finds the largest
        check_ids(arrays[0], urange, "the list of sources")
        check_ids(arrays[1], vrange, "the list of destinations")
    return original(sparse_fmt, arrays, utype, etype, vtype, urange, vrange, *args, **kwargs)


def _add_edges(original: Callable[..., Any], g: Any, u: Any, v: Any, *args: Any, **kw: Any) -> Any:
    """Ids past the end add nodes."""
    check_ids(u, 2**63, "u")
    check_ids(v, 2**63, "v")
    return original(g, u, v, *args, **kw)


def _edge_subgraph(
    original: Callable[..., Any], gidx: Any, induced_edges: list[Tensor], preserve_nodes: bool
) -> Any:
    for etype, eids in enumerate(induced_edges):
        check_ids(eids, gidx.num_edges(etype), "the list of edges")
    return original(gidx, induced_edges, preserve_nodes)


SEAMS = [
    opaque(convert, "create_from_edges", _create_from_edges),
    opaque(module("heterograph").DGLGraph, "add_edges", _add_edges),
    opaque(HeteroGraphIndex, "edge_subgraph", _edge_subgraph),
]
