"""Entries of an ``InMemoryDataset``'s cache that nobody can have edited.

Stock code separates each graph when it is first loaded, and caches it. From then on an edit in
place shows in both the graph and the dataset, but a tensor that is replaced in one stays in the
other. We cache a *pending* graph, which turns into the real one when anybody first looks at it.
Until then its rows may be read from the stored tensors.

An object only ever goes from pending to real, so other threads may read the cache meanwhile.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from adaptive_gnn.capture.seams import Declined
from adaptive_gnn_pyg.batching.classes import GRAPHS, STORE_TYPES
from adaptive_gnn_pyg.batching.snapshots import Snapshot

_ORIGIN = "_adaptive_gnn_origin"
_attribute, _set_attribute = object.__getattribute__, object.__setattr__


def _become_real(graph: Any, name: str) -> Any:
    fields = _attribute(graph, "__dict__")
    if found := fields.get(_ORIGIN):
        snapshot, place, real = found
        real = snapshot.separated(place) if real is None else real
        for store in real.stores:
            store._parent = graph
        fields.update(vars(real))
        fields.pop(_ORIGIN, None)
    _set_attribute(graph, "__class__", Data if "_store" in fields else HeteroData)
    return getattr(graph, name)


class _PendingData(Data):
    __getattribute__ = _become_real


class _PendingHeteroData(HeteroData):
    __getattribute__ = _become_real


_PENDING: dict[type, type] = {Data: _PendingData, HeteroData: _PendingHeteroData}

Origin = tuple[Snapshot, int, Any]
"""A snapshot, a place in it, and the graph that was there, if it had been separated already."""


def sort_out(cache: list[Any], places: list[int]) -> tuple[Snapshot | None, dict[int, Any]]:
    """The snapshot of the entries that are pending, and the other entries by their places.

    It declines unless the pending ones are that one snapshot's graphs at these places.
    """
    kinds, snapshot, others = tuple(_PENDING.values()), None, {}
    for graph, place in zip(list(map(cache.__getitem__, places)), places, strict=True):
        origin = _attribute(graph, "__dict__").get(_ORIGIN) if type(graph) in kinds else None
        if origin is None:
            others[place] = graph
        elif origin[1] != place or (snapshot is not None and origin[0] is not snapshot):
            raise Declined
        else:
            snapshot = origin[0]
    return snapshot, others


def _holders(table: dict[Any, Any], kinds: Any) -> int:
    """The most references to one of its values of these kinds, some passing ones included."""
    return max([getrefcount(value) for value in table.values() if type(value) in kinds], default=0)


_ONE_HOLDER = _holders({0: []}, (list,))


def _is_out_of_reach(cache: list[Any], place: int) -> bool:
    """Whether only the cache leads to this graph, its stores and its tensors."""
    most = _holders({0: cache[place]}, GRAPHS) - 1  # less that table
    graph = cache[place]
    fields = vars(graph)
    most = max(most, _holders(fields, (dict, *STORE_TYPES)))
    for table in ("_node_store_dict", "_edge_store_dict"):
        most = max(most, _holders(fields.get(table, {}), STORE_TYPES))
    for store in graph.stores:
        most = max(most, _holders(vars(store), (dict,)), _holders(store._mapping, (Tensor,)))
    return most <= _ONE_HOLDER


def _pending(kind: type, origin: Origin) -> Any:
    graph: Any = object.__new__(kind)
    _set_attribute(graph, _ORIGIN, origin)
    return graph


def fill(cache: list[Any], snapshot: Snapshot, places: list[int]) -> int:
    """Makes entries pending that are in the snapshot. Returns how many must stay real, because
    somebody holds a part of them and could edit it unseen."""
    kind, held = _PENDING[type(snapshot.data)], 0
    for place in places:
        if type(cache[place]) is kind:
            continue
        if cache[place] is None or _is_out_of_reach(cache, place):
            cache[place] = _pending(kind, (snapshot, place, cache[place]))
        else:
            held += 1
    return held
