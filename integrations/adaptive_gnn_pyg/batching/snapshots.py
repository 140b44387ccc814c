"""An ``InMemoryDataset``'s stored tensors, as they were when some of its graphs were loaded."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.separate import separate

from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.graph.records import version_of
from adaptive_gnn_pyg.batching.arrays import is_plain
from adaptive_gnn_pyg.batching.classes import GRAPHS


def _is_same(value: Any, other: Any) -> bool:
    """Whether both are the same memory, read in the same way."""
    if type(other) is not Tensor:
        return value is other
    is_alike = is_plain(value) and value.dtype is other.dtype and value.device == other.device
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


def _form(stores: list[Any]) -> list[Any]:
    return [(type(store), store._key, *store._mapping) for store in stores]


class Spans:
    """Each graph's rows, for all the attributes that are cut alike."""

    def __init__(self, bounds: Tensor) -> None:
        self.bounds = bounds.clone()
        self.starts = self.bounds.numpy()
        self.sizes = np.diff(self.starts)
        self.are_valid = len(self.sizes) > 0 and self.starts[0] >= 0 and self.sizes.min() >= 0


class Snapshot:
    """The dataset's attributes as they were bound at one time. It shares the tensors' memory."""

    @torch.inference_mode(False)  # its views outlive the caller's mode
    def __init__(self, data: Any, slices: Any, count: int) -> None:
        self.data, self.count = copy.copy(data), count
        self.slices: dict[Any, Any] = {s._key: {} for s in data.stores if s._key is not None}
        self.spans: dict[tuple[Any, str], Spans] = {}
        self.dims: dict[tuple[Any, str], int] = {}
        self.comparisons, self.has_failed = 0, False
        """Whether a batch could not be gathered, so that comparing many graphs will not repay."""
        self._bounds: list[tuple[Tensor, int | None]] = []
        for store in self.data.stores:
            if hasattr(store, "_num_nodes"):
                store._num_nodes = list(store._num_nodes)
        for store, name, bounds in _attributes(self.data, slices):
            value, key = store._mapping[name], store._key
            store._mapping[name] = value[...] if type(value) is Tensor else value.copy()
            self.dims[key, name] = self.data.__cat_dim__(name, value, store)
            alike = (each for each in self.spans.values() if each.bounds.equal(bounds))
            spans = self.spans[key, name] = next(alike, None) or Spans(bounds)
            (self.slices if key is None else self.slices[key])[name] = spans.bounds
            self._bounds.append((bounds, version_of(bounds)))
        self.stores = {store._key: store for store in self.data.stores}
        self.model = self.separated(0) if self._is_whole() else None
        """The first graph; None if the dataset's tensors and slices do not fit each other."""
        self._form = None if self.model is None else _form(self.model.stores)

    def _is_whole(self) -> bool:
        for (key, name), spans in self.spans.items():
            value = self.stores[key]._mapping[name]
            if len(spans.sizes) != self.count or not spans.are_valid:
                return False
            if type(value) is list:
                if len(value) != self.count or any(item is None for item in value):
                    return False
            elif spans.starts[-1] > value.shape[self.dims[key, name]]:
                return False
        counts = [s._num_nodes for s in self.stores.values() if hasattr(s, "_num_nodes")]
        return all(
            len(c) == self.count and set(map(type, c)) == {int} and min(c) >= 0 for c in counts
        )

    @torch.inference_mode(False)
    def separated(self, place: int) -> Any:
        return separate(type(self.data), self.data, place, self.slices, decrement=False)

    def _part(self, key: Any, name: str, place: int) -> Any:
        if name == "num_nodes" and (counts := vars(self.stores[key]).get("_num_nodes")):
            return counts[place]
        whole, spans = self.stores[key]._mapping[name], self.spans[key, name]
        if type(whole) is list:
            return whole[place]
        return whole.narrow(self.dims[key, name], spans.starts.item(place), spans.sizes.item(place))

    def has(self, graph: Any, place: int) -> bool:
        """Whether a graph is still just as it would be separated."""
        self.comparisons += 1
        if type(graph) is not type(self.data) or _form(stores := graph.stores) != self._form:
            return False
        return all(
            _is_same(value, self._part(key, name, place))
            for key, store in zip(self.stores, stores, strict=True)
            for name, value in store._mapping.items()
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
            if bounds is not known or version_of(bounds) != version:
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


def note_failure(dataset: Any) -> None:
    if snapshot := _latest.get(id(dataset._data)):
        snapshot.has_failed = True


def has_failed(dataset: Any) -> bool:
    snapshot = _latest.get(id(dataset._data))
    return snapshot is not None and snapshot.has_failed


def current(dataset: Any, places: list[int]) -> Snapshot:
    """One from which the graphs at these places come out as they would from the dataset now."""
    data, slices = dataset._data, dataset.slices
    if type(data) not in GRAPHS or not isinstance(slices, dict):
        raise Declined
    attributes = list(_attributes(data, slices))
    for store, name, bounds in attributes:
        value = store._mapping[name]
        if type(value) is not list and not (is_plain(value) and value.dim()):
            raise Declined
        if type(name) is not str or not is_plain(bounds):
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
