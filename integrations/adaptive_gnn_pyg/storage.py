"""A store and its mini-batches, as PyG's ``FeatureStore``, ``GraphStore`` and ``Data``."""

from __future__ import annotations

import numbers
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric.data import Data, EdgeAttr, EdgeLayout, FeatureStore, GraphStore, TensorAttr

from adaptive_gnn.storage.batch import Batch
from adaptive_gnn.storage.lookup import read_edges, read_rows
from adaptive_gnn.storage.store import Store

_TABLES = {"x": "features", "y": "labels"}


def to_data(batch: Batch) -> Data:
    data = Data(x=batch.x, edge_index=batch.edge_index, y=batch.y)
    data.n_id, data.e_id, data.input_id = batch.node_ids, batch.edge_ids, batch.input_ids
    data.num_sampled_nodes = list(batch.num_sampled_nodes)
    data.num_sampled_edges = list(batch.num_sampled_edges)
    data.batch_size, data.num_nodes = batch.batch_size, len(batch.node_ids)
    return data


def _refuse(*arguments: Any) -> NoReturn:
    raise TypeError("a store is read-only; convert the graph again to change it")


class StoredFeatures(FeatureStore):
    """``x`` and ``y``, with the group name None. Each call reads its rows from disk."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    _put_tensor = _remove_tensor = _refuse

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        names = (name for name, table in _TABLES.items() if table in self._store._tables)
        return [TensorAttr(None, name) for name in names]

    def _table(self, attr: TensorAttr) -> str | None:
        table = _TABLES.get(attr.attr_name)
        return table if attr.group_name is None and table in self._store._tables else None

    def _ids(self, index: Any) -> Tensor:
        if index is None or isinstance(index, slice):
            ids = range(self._store.num_nodes)[index or slice(None)]
            return torch.arange(len(ids), device="cpu") * ids.step + ids.start
        return torch.as_tensor([index] if isinstance(index, numbers.Integral) else index).cpu()

    def _get_tensor(self, attr: TensorAttr) -> Tensor:
        if (table := self._table(attr)) is None:
            raise KeyError(f"the store has no '{attr.attr_name}' in the group {attr.group_name!r}")
        ids = self._ids(attr.index)
        rows = read_rows(self._store, table, torch.atleast_1d(ids))
        return rows[0] if isinstance(attr.index, numbers.Integral) or not ids.dim() else rows

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        if (table := self._table(attr)) is None:
            return None
        if attr.index is not None:
            return tuple(self._get_tensor(attr).shape)
        return self._store.num_nodes, *getattr(self._store._manifest, table).shape


class StoredGraph(GraphStore):
    """The edges, with the type None. PyG's interface can only ask for all of them at once."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    _put_edge_index = _remove_edge_index = _refuse

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        """Only COO, in the original order, so that PyG's loaders give the original edge ids."""
        return [EdgeAttr(None, EdgeLayout.COO, size=(self._store.num_nodes,) * 2)]

    def _get_edge_index(self, attr: EdgeAttr) -> tuple[Tensor, Tensor] | None:
        if attr.edge_type is not None:
            return None
        if attr.layout == EdgeLayout.COO:
            return None if attr.is_sorted else read_edges(self._store)
        return (self.csc() if attr.layout == EdgeLayout.CSC else self.csr())[:2]
