"""Makes the ``Data`` or ``HeteroData`` of a neighbourhood, with few calls for all of its types.

It stands for ``filter_data`` and ``filter_hetero_data``. The loader's own code adds the labels.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, NodeStorage
from torch_geometric.loader import utils

from adaptive_gnn.device import devices
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import NARROW_LIMIT, building
from adaptive_gnn.graph.written import Written
from adaptive_gnn.sampling.gathering import gather, parted
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn_pyg.batching.classes import Methods
from adaptive_gnn_pyg.sampling.topology import Ids, Topology

_FILTERS = ("filter_data", "filter_hetero_data")
_COPYING, _STORE_COPYING = Methods((HeteroData,), "__copy__"), Methods((BaseStorage,), "__copy__")
_STORES = (BaseStorage, NodeStorage, EdgeStorage)


def _as_given(data: Any, *_: Any) -> Any:
    return data


def labelling(filter_fn: Any) -> Callable[..., Any] | None:
    """A loader class's ``filter_fn``, for a loader whose ``data`` is the mini-batch already."""
    names = filter_fn.__globals__
    if any(names.get(name) is not getattr(utils, name) for name in _FILTERS):
        return None
    names = names | dict.fromkeys(_FILTERS, _as_given)
    return FunctionType(filter_fn.__code__, names, closure=filter_fn.__closure__)


def _stores(data: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    if isinstance(data, HeteroData):
        return data._node_store_dict, data._edge_store_dict
    return {None: data._store}, {None: data._store}


def can_assemble(data: Any, topology: Topology) -> bool:
    """Whether the data still has just the sampler's types, each with an ``edge_index``."""
    if not (isinstance(data, HeteroData if topology.hetero else Data) and topology.has_all_ids):
        return False
    nodes, edges = _stores(data)
    return (
        nodes.keys() == topology.num_nodes.keys()
        and edges.keys() == topology.relations.keys()
        and all("edge_index" in s._mapping and "adj_t" not in s._mapping for s in edges.values())
    )


def _copy_of(data: Any) -> Any:
    """``copy.copy``, without its half a dozen calls for each store of a ``HeteroData``."""
    if type(data) is not HeteroData or not (
        _COPYING.are_in(HeteroData) and all(map(_STORE_COPYING.are_in, _STORES))
    ):
        return copy.copy(data)
    batch = object.__new__(HeteroData)
    parent = weakref.ref(batch)

    def adopted(store: Any) -> Any:
        if type(store) in _STORES:
            out = object.__new__(type(store))
            fields = out.__dict__
            fields.update(store.__dict__, _mapping=store._mapping.copy(), _parent=parent)
            fields.pop("_cached_attr", None)
        else:
            out = copy.copy(store)
            out._parent = batch
        return out

    batch.__dict__.update(
        data.__dict__,
        _global_store=adopted(data._global_store),
        _node_store_dict={key: adopted(store) for key, store in data._node_store_dict.items()},
        _edge_store_dict={key: adopted(store) for key, store in data._edge_store_dict.items()},
    )
    return batch


def _rows(data: Any, store: Any, key: str, index: Tensor) -> Any:
    value = store._mapping[key]
    dim = data.__cat_dim__(key, value, store)
    if type(value) is Tensor:
        if value.device != index.device or index.dtype is not torch.int64:
            index = index.to(value.device, torch.int64)
        return gather(value, dim, index)
    where = value.device if isinstance(value, (Tensor, utils.TensorFrame)) else "cpu"
    return utils.index_select(value, index.to(where), dim=dim)


def _hand_over(sample: Neighbourhood, indices: list[Tensor]) -> None:
    """The copy is the batch's own, since a group's memory must not live as long as that may."""
    if sample.prefixes is None or devices.is_on_host(sample.edge_index):
        return
    if sample.edge_index.shape[1] < NARROW_LIMIT:
        with building(sample.edge_index):
            copies, start = publish(sample.edge_index.int()), 0
        for edge_index, count, prefixes in zip(indices, sample.num_edges, sample.prefixes):  # noqa: B905
            if count and prefixes:
                records.promise(edge_index, Written(copies, start, prefixes))
            start += count


def assemble(data: Any, sample: Neighbourhood, own: Ids, dtype: torch.dtype) -> Any:
    """The mini-batch, with its ids."""
    batch = _copy_of(data)
    (node_stores, edge_stores), (new_nodes, new_edges) = _stores(data), _stores(batch)
    for kind, ids in zip(sample.node_counts, own.nodes, strict=True):
        store, values = node_stores[kind], new_nodes[kind]._mapping
        for key in store._mapping:
            if key == "num_nodes":
                new_nodes[kind].num_nodes = ids.numel()
            elif store.is_node_attr(key):
                values[key] = _rows(data, store, key, ids)
        values.setdefault("n_id", ids)

    indices = parted(sample.edge_index, sample.num_edges, dtype)
    _hand_over(sample, indices)
    for name, edge_index, ids in zip(sample.edge_counts, indices, own.edges, strict=True):
        store, values = edge_stores[name], new_edges[name]._mapping
        for key, value in store._mapping.items():
            if key == "edge_index":
                is_there = value.device == edge_index.device
                values[key] = edge_index if is_there else edge_index.to(value.device)
            elif store.is_edge_attr(key):
                values[key] = _rows(data, store, key, ids)
        values.setdefault("e_id", ids)
    return batch


def describe(batch: HeteroData, sample: Neighbourhood, roots: list[Tensor]) -> None:
    """What a ``HeteroSamplerOutput`` would have set, type by type."""
    nodes, edges = _stores(batch)
    for number, (kind, counts) in enumerate(sample.node_counts.items()):
        if roots:
            nodes[kind]._mapping["batch"] = roots[number]
        nodes[kind]._mapping["num_sampled_nodes"] = counts
    for name, counts in sample.edge_counts.items():
        edges[name]._mapping["num_sampled_edges"] = counts
