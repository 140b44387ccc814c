"""``dgl.batch`` with no call into DGL for each graph, and a batch's way to a GPU."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from operator import attrgetter, itemgetter
from typing import Any

import dgl
import numpy as np
import torch
from dgl import DGLGraph
from dgl.base import ALL, is_all
from dgl.frame import Column
from dgl.heterograph_index import disjoint_union
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.device import mode
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.relations import Ends, vouch_for
from adaptive_gnn_dgl.replacing import module, opaque


def _all(name: str, objects: Any) -> list[Any]:
    return list(map(attrgetter(name), objects))


def _are_equal(values: list[Any]) -> bool:
    return values.count(values[0]) == len(values)


def _counts(graphs: Any, name: str, kinds: list[Any], rows: list[list[int]]) -> dict[Any, Tensor]:
    """The numbers of nodes or edges. A graph has its own once it is a batch, or has been asked."""
    tables = _all(f"_{name}", graphs)
    if not any(tables):
        form = {"dtype": graphs[0].idtype, "device": graphs[0].device}
        return {kind: torch.tensor(each, **form) for kind, each in zip(kinds, rows, strict=True)}
    if not all(tables):
        return {kind: torch.cat([getattr(g, name)(kind) for g in graphs]) for kind in kinds}
    return {kind: torch.cat(list(map(itemgetter(kind), tables))) for kind in kinds}


def _features(frames: Any, keys: Any) -> dict[str, Tensor]:
    tables = _all("_columns", frames)
    if is_all(keys) and not _are_equal(list(map(len, tables))):
        raise Declined
    features = {}
    for key in tables[0] if is_all(keys) else keys:
        columns = list(map(itemgetter(key), tables))
        if set(map(type, columns)) != {Column} or not _are_equal(_all("scheme", columns)):
            raise Declined
        features[key] = torch.cat(_all("data", columns))
    return features


class _Side:
    """The nodes or the edges of all the graphs, by type.

    A graph that has none need not have the others' features.
    """

    def __init__(self, graphs: Any, name: str, kinds: list[Any], keys: Any) -> None:
        frames = list(zip(*_all(f"_{name}_frames", graphs), strict=True))
        rows = [_all("_num_rows", each) for each in frames]
        self.totals = list(map(sum, rows))
        self.counts = _counts(graphs, f"batch_num_{name}s", kinds, rows)
        pairs = () if keys is None else zip(frames, rows, strict=True)
        self.features = [_features(list(compress(*pair)) or pair[0], keys) for pair in pairs]


def _batch(_: Any, graphs: Any, ndata: Any = ALL, edata: Any = ALL) -> Any:
    if type(graphs) not in (list, tuple) or not policy.repays_collating(len(graphs)):
        raise Declined
    if not all(keys is None or type(keys) is list or is_all(keys) for keys in (ndata, edata)):
        raise Declined
    if set(map(type, graphs)) != {DGLGraph}:
        raise Declined
    ntypes, relations = list(graphs[0].ntypes), list(graphs[0].canonical_etypes)
    if len(set(ntypes)) != len(ntypes) or not (
        _are_equal(_all("_ntypes", graphs)) and _are_equal(_all("_canonical_etypes", graphs))
    ):
        raise Declined
    try:
        nodes, edges = _Side(graphs, "node", ntypes, ndata), _Side(graphs, "edge", relations, edata)
    except (LookupError, TypeError, ValueError, RuntimeError):  # DGL has words for what is wrong
        raise Declined from None
    index = disjoint_union(graphs[0]._graph.metagraph, _all("_graph", graphs))
    batch = DGLGraph(index, ntypes, [etype for _, etype, _ in relations])
    if _all("_num_rows", batch._node_frames + batch._edge_frames) != nodes.totals + edges.totals:
        raise Declined
    batch.set_batch_num_nodes(nodes.counts)
    batch.set_batch_num_edges(edges.counts)
    for number, features in enumerate(nodes.features):
        batch._set_n_repr(number, ALL, features)
    for number, features in enumerate(edges.features):
        batch._set_e_repr(number, ALL, features)
    reporting.operator_calls["dgl.batch", "by attribute"] += 1
    return batch


def _edges_on_host(g: Any) -> list[Any] | None:
    """Both ends for each type in turn. None for a large graph, and for ids that are no nodes."""
    index = g._graph
    if not policy.ships_edges(g.num_edges(), g.num_nodes()):
        return None
    if "coo" not in index.formats()["created"]:  # asking for the edges would create that form
        return None
    rows = []
    for number, (src, _, dst) in enumerate(g.canonical_etypes):
        ends = index.edges(number, "eid")[:2]
        for ids, size in zip(ends, (g.num_src_nodes(src), g.num_dst_nodes(dst)), strict=True):
            row = np.from_dlpack(ids)
            if len(row) and (row.min() < 0 or row.max() >= size):
                return None
            rows.append(row)
    return rows


def _hand_over_edges(rows: list[Any], moved: Any) -> None:
    joined = torch.from_numpy(np.concatenate(rows, dtype=np.int32, casting="same_kind"))
    # From pageable memory, the call returns once the bytes have been read.
    parts = joined.to(moved.device, non_blocking=True).split([len(row) for row in rows])
    ascending = [bool((row[:-1] <= row[1:]).all()) for row in rows]
    ends = [
        Ends(parts[i], parts[i + 1], "v" if ascending[i + 1] else "u" * ascending[i])
        for i in range(0, len(rows), 2)
    ]
    vouch_for(moved._graph, ends)


def _to(original: Callable[..., Any], g: Any, /, device: Any, **kwargs: Any) -> Any:
    """Otherwise the edges would be sent at their first use, and be checked on the GPU."""
    moved = original(g, device, **kwargs)
    if moved is g or type(g) is not DGLGraph or g._batch_num_nodes is None:
        return moved
    if (g.device.type, moved.device.type) != ("cpu", "cuda") or device_obstacle(moved.device):
        return moved
    if mode.replayed_step() or mode.is_capturing() or mode.is_intercepted():
        return moved
    if rows := _edges_on_host(g):
        _hand_over_edges(rows, moved)
        reporting.operator_calls["move a batch", "checked on the host"] += 1
    return moved


_LOADERS = module("dataloading.dataloader")
SEAMS = [
    opaque(module("batch"), "batch", _batch, also=(dgl,)),
    opaque(_LOADERS, "batch_graphs", _batch),
    *([] if HAS_CUDA else [opaque(DGLGraph, "to", _to)]),
]
