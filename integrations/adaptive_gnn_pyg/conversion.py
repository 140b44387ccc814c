"""Takes a ``Data`` apart for ``adaptive_gnn.storage.convert``."""

from __future__ import annotations

from typing import Any

from torch_geometric.data import Data, HeteroData

from adaptive_gnn.storage.readers.sources import InputError, Parts


def take_apart(data: Any) -> Parts:
    if isinstance(data, HeteroData):
        raise InputError("a store has one type of node and edge; pass data.to_homogeneous()")
    if not isinstance(data, Data):
        raise TypeError(f"graph must be one Data, such as dataset[0], got {type(data).__name__}")
    if data.edge_index is None:
        raise InputError("this Data has no edge_index; convert it before ToSparseTensor")
    if len(shape := list(data.edge_index.shape)) != 2 or shape[0] != 2:
        raise InputError(f"edge_index must have the shape [2, edges], got {shape}")
    src, dst = data.edge_index
    keys = {role: key for role, key in (("features", "x"), ("labels", "y")) if key in data}
    others = sorted(set(data.keys()) - {"edge_index", "num_nodes", *keys.values()})
    if "labels" in keys and tuple(getattr(data.y, "shape", ()))[:1] != (data.num_nodes,):
        del keys["labels"]
        others.append("y, which does not have a row for each node")
    return Parts(src, dst, data.num_nodes, {role: data[key] for role, key in keys.items()}, others)
