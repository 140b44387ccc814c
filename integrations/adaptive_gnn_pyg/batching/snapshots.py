"""An ``InMemoryDataset``'s stored tensors, and the graphs that its cache is owed from them.

Stock code separates each graph when it is first loaded, and caches it. From then on an edit in
place shows in both the graph and the dataset, but a tensor that is replaced in one stays in the
other. We put a *pending* graph into the cache, which is separated when anybody first looks at it.
Until then it cannot have been edited, and so its rows may be read from the stored tensors.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.separate import separate

from adaptive_gnn.capture.seams import Declined

_ORIGIN = "_adaptive_gnn_origin"
_attribute = object.__getattribute__


def _become_real(graph: Any, name: str) -> Any:
    fields = _attribute(graph, "__dict__")
    if found := fields.get(_ORIGIN):
        snapshot, place = found
        real = snapshot.separated(place)
        for store in real.stores:
            store._parent = graph
        fields.update(vars(real))
        object.__setattr__(graph, "__class__", type(real))
        fields.pop(_ORIGIN, None)
    return getattr(graph, name)


class _PendingData(Data):
    __getattribute__ = _become_real


class _PendingHeteroData(HeteroData):
    __getattribute__ = _become_real


PENDING: dict[type, type] = {Data: _PendingData, HeteroData: _PendingHeteroData}


def origin(pending: Any) -> tuple[Snapshot, int]:
    """Its snapshot, and its place there."""
    found: tuple[Snapshot, int] = _attribute(pending, _ORIGIN)
    return found


def _is_plain(value: Any) -> bool:
    if type(value) is not Tensor or value.layout is not torch.strided or value.is_nested:
        return False
    is_special = value.is_quantized or value.is_complex() or value.is_neg() or value.is_meta
    return not (is_special or value.requires_grad)


def _is_same(value: Any, other: Any) -> bool:
    """Whether both are the same memory, read in the same way."""
    if type(other) is not Tensor:
        return value is other
    is_alike = _is_plain(value) and (value.dtype, value.device) == (other.dtype, other.device)
    return is_alike and value.is_set_to(other)


def _attributes(data: Any, slices: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each store and name that ``separate`` reads, with where each graph's part starts."""
    for store in data.stores:
        key = store._key
        table = slices if key is None else slices.get(key)
        if not isinstance(table, dict):
            raise Declined
        for name, bounds in table.items():
            if name in store._mapping:
                yield store, name, bounds
            elif key is not None:
                raise Declined


def _version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


class Spans:
    """Each graph's rows, for all the attributes that are cut alike."""

    def __init__(self, bounds: Tensor) -> None:
        self.bounds = bounds.clone()
        self.starts = self.bounds.numpy()
        self.sizes = np.diff(self.starts)
        self.are_valid = len(self.sizes) > 0 and self.starts[0] >= 0 and self.sizes.min() >= 0


class Snapshot:
    """The dataset's attributes as they were bound at one time. It shares the tensors' memory."""

    def __init__(self, data: Any, slices: Any, count: int) -> None:
        self.data, self.count = copy.copy(data), count
        self.slices: dict[Any, Any] = {s._key: {} for s in data.stores if s._key is not None}
        self.spans: dict[tuple[Any, str], Spans] = {}
        self._bounds: list[tuple[Tensor, int | None]] = []
        for store in self.data.stores:
            if hasattr(store, "_num_nodes"):
                store._num_nodes = list(store._num_nodes)
        for store, name, bounds in _attributes(self.data, slices):
            value, key = store._mapping[name], store._key
            store._mapping[name] = value[...] if type(value) is Tensor else value.copy()
            alike = (each for each in self.spans.values() if each.bounds.equal(bounds))
            spans = self.spans[key, name] = next(alike, None) or Spans(bounds)
            (self.slices if key is None else self.slices[key])[name] = spans.bounds
            self._bounds.append((bounds, _version(bounds)))
        self.stores = {store._key: store for store in self.data.stores}
        self.model = self.separated(0) if self._is_whole() else None
        """The first graph; None if the dataset's tensors and slices do not fit each other."""

    def _is_whole(self) -> bool:
        for (key, name), spans in self.spans.items():
            store = self.stores[key]
            value = store._mapping[name]
            if len(spans.sizes) != self.count or not spans.are_valid:
                return False
            if type(value) is list:
                if len(value) != self.count or any(item is None for item in value):
                    return False
            elif spans.starts[-1] > value.shape[self.data.__cat_dim__(name, value, store)]:
                return False
        counts = [s._num_nodes for s in self.stores.values() if hasattr(s, "_num_nodes")]
        return all(
            len(c) == self.count and set(map(type, c)) == {int} and min(c) >= 0 for c in counts
        )

    def separated(self, place: int) -> Any:
        return separate(type(self.data), self.data, place, self.slices, decrement=False)

    def pending(self, place: int) -> Any:
        graph: Any = object.__new__(PENDING[type(self.data)])
        object.__setattr__(graph, _ORIGIN, (self, place))
        return graph

    def has_all(self, cached: list[Any], places: list[int]) -> bool:
        """Whether these entries of a cache, but for the empty ones, are its graphs, unedited."""
        pending = PENDING[type(self.data)]
        for graph, place in zip(cached, places, strict=True):
            if type(graph) is pending:
                if _attribute(graph, _ORIGIN) != (self, place):
                    return False
            elif graph is not None and not self._has(graph, place):
                return False
        return True

    def _has(self, graph: Any, place: int) -> bool:
        if type(graph) is not type(self.data):
            return False
        stores, fresh = graph.stores, self.separated(place)
        forms = [[(type(s), s._key, *s._mapping) for s in each] for each in (stores, fresh.stores)]
        return forms[0] == forms[1] and all(
            all(map(_is_same, store._mapping.values(), like._mapping.values()))
            for store, like in zip(stores, fresh.stores, strict=True)
        )

    def is_current(self, data: Any, attributes: list[Any], places: list[int]) -> bool:
        """Whether the dataset would give the same graphs for these places."""
        if [store._key for store in data.stores] != list(self.stores):
            return False
        if [(store._key, name) for store, name, _ in attributes] != list(self.spans):
            return False
        lists = [
            (
                getattr(store, "_num_nodes", None),
                getattr(self.stores[store._key], "_num_nodes", None),
            )
            for store in data.stores
        ]
        for (store, name, bounds), (known, version) in zip(attributes, self._bounds, strict=True):
            now, then = store._mapping[name], self.stores[store._key]._mapping[name]
            if bounds is not known or _version(bounds) != version:
                return False
            if type(then) is list:
                lists.append((now, then))
            elif not _is_same(now, then):
                return False
        return all(_agree(now, then, places) for now, then in lists)


def _agree(now: Any, then: list[Any] | None, places: list[int]) -> bool:
    if then is None or type(now) is not list:
        return now is then
    if len(now) != len(then):
        return False
    places = [place for place in places if place < len(now)]
    return all(map(is_, map(now.__getitem__, places), map(then.__getitem__, places)))


_latest: dict[int, Snapshot] = {}
"""By the ``id`` of a dataset's stored graph, for as long as that lives."""


def current(dataset: Any, places: list[int]) -> Snapshot:
    """One from which the graphs at these places come out as they would from the dataset now."""
    data, slices = dataset._data, dataset.slices
    if type(data) not in PENDING or not isinstance(slices, dict):
        raise Declined
    attributes = list(_attributes(data, slices))
    for store, name, bounds in attributes:
        value = store._mapping[name]
        if type(value) is not list and not (_is_plain(value) and value.dim()):
            raise Declined
        if type(name) is not str or not _is_plain(bounds):
            raise Declined
        if (bounds.dtype, bounds.dim(), bounds.is_cpu) != (torch.int64, 1, True):
            raise Declined
    if any(type(getattr(store, "_num_nodes", [])) is not list for store in data.stores):
        raise Declined
    snapshot = _latest.get(id(data))
    if snapshot is None:
        weakref.finalize(data, _latest.pop, id(data), None)
    if snapshot is None or not snapshot.is_current(data, attributes, places):
        snapshot = _latest[id(data)] = Snapshot(data, slices, dataset.len())
    if snapshot.model is None:
        raise Declined
    return snapshot
