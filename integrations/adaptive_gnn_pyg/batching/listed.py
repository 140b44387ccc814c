"""``collate`` for a list of graphs, with a few operations an attribute, not a few a graph.

An attribute that is not a plain tensor or a number goes to PyG's own code, and so does one that
cannot be joined: that code has the error for it.
"""

from __future__ import annotations

from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, batch
from torch_geometric.data.storage import N_KEYS

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.batching import assembly
from adaptive_gnn_pyg.batching.arrays import tensor_of
from adaptive_gnn_pyg.batching.assembly import Collated, Graphs, Sizes, stock
from adaptive_gnn_pyg.batching.classes import GRAPHS, JOINING, RULES, STORE_TYPES, STORES, are_all

_MISFIT = (IndexError, TypeError, ValueError, RuntimeError)


def _stores_by_key(graphs: Any) -> dict[Any, list[Any]]:
    if isinstance(graphs[0], Data):
        return {None: list(map(attrgetter("_store"), graphs))}
    stores = {None: list(map(attrgetter("_global_store"), graphs))}
    for table in ("_node_store_dict", "_edge_store_dict"):
        tables = list(map(attrgetter(table), graphs))
        stores |= {key: list(map(itemgetter(key), tables)) for key in tables[0]}
    return stores


def _joined(values: list[Tensor], dim: int | None) -> Tensor:
    """Stacked, for no dimension. In a worker it has the first value's type, as in stock code."""
    out = assembly.shared_memory(values[0], lambda: sum(map(Tensor.numel, values)))
    return torch.stack(values, out=out) if dim is None else torch.cat(values, dim, out=out)


def _may_shift(values: list[Tensor], incs: Any) -> bool:
    dtypes = set(map(attrgetter("dtype"), values))
    return (
        len(dtypes) == 1
        and assembly.may_shift(dtypes.pop(), values[0].dim(), incs)
        and policy.repays_index_per_row(len(values), sum(map(Tensor.numel, values)))
    )


class _Listed(Graphs):
    def __init__(self, graphs: Any) -> None:
        kind = type(graphs[0])
        if not (issubclass(kind, GRAPHS) and are_all(graphs, kind) and STORES.are_in(kind)):
            raise Declined
        super().__init__(graphs[0], len(graphs))
        self._graphs, self._has_stock_rules = graphs, RULES.are_in(kind)
        try:
            self._stores = _stores_by_key(graphs)
        except KeyError:
            raise Declined from None
        if not all(STORE_TYPES.issuperset(map(type, each)) for each in self._stores.values()):
            raise Declined
        mapping = attrgetter("_mapping")
        self._mappings = {key: list(map(mapping, each)) for key, each in self._stores.items()}
        self._nodes: dict[Any, Sizes | None] = {}
        self._sizes: dict[tuple[Any, str, int], Sizes] = {}

    def values(self, key: Any, name: str) -> list[Any]:
        return list(map(itemgetter(name), self._mappings[key]))

    def nodes(self, key: Any) -> Sizes | None:
        if key not in self._nodes:
            self._nodes[key] = self._count_nodes(key) if JOINING.are_in(type(self.first)) else None
        return self._nodes[key]

    def _count_nodes(self, key: Any) -> Sizes | None:
        mappings = self._mappings[key]
        names = list(mappings[0])
        if list(chain.from_iterable(mappings)) != names * self.count:
            return None
        if "num_nodes" in names:
            counts = self.values(key, "num_nodes")
            return Sizes(counts) if are_all(counts, int) and min(counts) >= 0 else None
        name = next(filter(N_KEYS.__contains__, names), None)
        if name and (sizes := self._sizes.get((key, name, 0))):
            return sizes
        if name is None or not are_all(values := self.values(key, name), Tensor):
            return None
        try:
            return Sizes([value.shape[0] for value in values])
        except _MISFIT:
            return None

    def batch_and_ptr(self, key: Any, device: torch.device | None) -> tuple[Tensor, Tensor]:
        counts = [store.num_nodes or 0 for store in self._stores[key]]
        if are_all(counts, int) and min(counts) >= 0:
            return Sizes(counts).batch_and_ptr(device)
        ids = stock.repeat_interleave(counts, device=device)
        return ids, stock.cumsum(torch.tensor(counts, device=device))

    def _known_incs(self, store: Any, name: str) -> Any:
        return self.stock_incs(store, name) if self._has_stock_rules else None

    def _tensors(self, store: Any, name: str, values: list[Tensor]) -> Collated | None:
        first = values[0]
        if first.layout is not torch.strided or first.is_nested:
            return None
        dim, incs = self.first.__cat_dim__(name, first, store), self._known_incs(store, name)
        is_as_given = dim is not None and first.dim() > 0
        is_stacked = not is_as_given
        if is_stacked and (incs is None or dim not in (None, 0)):
            values, is_stacked = [value.unsqueeze(0) for value in values], False
        dim = dim or 0
        try:
            sizes = Sizes([1] * self.count if is_stacked else [v.shape[dim] for v in values])
        except _MISFIT:
            return None
        if is_as_given:
            self._sizes[store._key, name, dim] = sizes
        if incs is None:
            asked = stock.get_incs(name, values, self._graphs, self._stores[store._key])
            if (type(asked), asked.dtype, asked.is_cpu) != (Tensor, torch.int64, True):
                return None
            incs = asked.numpy()
        is_shifted = incs.ndim > 1 or incs[-1] != 0
        if is_shifted and not _may_shift(values, incs):
            return None
        try:
            joined = _joined(values, None if is_stacked else dim)
            if is_shifted:
                assembly.shift(joined, dim, sizes, incs)
        except _MISFIT:
            return None
        return joined, tensor_of(sizes.starts), tensor_of(incs)

    def collated(self, store: Any, name: str) -> Collated:
        values, made = self.values(store._key, name), None
        if type(name) is str and are_all(values, Tensor):
            made = self._tensors(store, name, values)
        elif type(name) is str and type(values[0]) in (int, float, bool):
            incs = self._known_incs(store, name)
            if incs is not None and incs.ndim == 1 and not np.any(incs):
                made = torch.tensor(values), torch.arange(self.count + 1), tensor_of(incs)
        return made or stock._collate(name, values, self._graphs, self._stores[store._key], True)


def collate(
    _: Any,
    cls: Any,
    data_list: Any,
    increment: bool = True,
    add_batch: bool = True,
    follow_batch: Any = None,
    exclude_keys: Any = None,
) -> Collated:
    if not (increment and type(data_list) in (list, tuple)):
        raise Declined
    if not policy.repays_collating(len(data_list)):
        raise Declined
    made = _Listed(data_list).assembled(cls, add_batch, follow_batch, exclude_keys)
    reporting.operator_calls["collate", "a list of graphs"] += 1
    return made


COLLATE = Seam(stock, "collate", collate, also=(batch,))
SEAMS = (COLLATE,)
