"""Entries of an ``InMemoryDataset``'s cache that nobody can have edited.

Stock code separates each graph when it is first loaded, and caches it. From then on an edit in
place shows in both the graph and the dataset, but a tensor that is replaced in one stays in the
other. We cache a *pending* graph, which turns into the real one when anybody first looks at it.
Until then its rows may be read from the stored tensors.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from adaptive_gnn_pyg.batching.classes import STORE_TYPES
from adaptive_gnn_pyg.batching.snapshots import Snapshot

_ORIGIN = "_adaptive_gnn_origin"
_attribute, _set_attribute = object.__getattribute__, object.__setattr__


def _become_real(graph: Any, name: str) -> Any:
    fields = _attribute(graph, "__dict__")
    if found := fields.get(_ORIGIN):
        snapshot, place = found
        if len(fields) == 1:  # it has never been real
            real = snapshot.separated(place)
            for store in real.stores:
                store._parent = graph
            fields.update(vars(real))
        _set_attribute(graph, "__class__", type(snapshot.data))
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


def are_in(snapshot: Snapshot, cached: list[Any], places: list[int]) -> bool:
    """Whether these entries, but for the empty ones, are the snapshot's graphs, unedited."""
    kind = PENDING[type(snapshot.data)]
    for graph, place in zip(cached, places, strict=True):
        if type(graph) is kind:
            if _attribute(graph, _ORIGIN) != (snapshot, place):
                return False
        elif graph is not None and not snapshot.has(graph, place):
            return False
    return True


def _holders(table: dict[Any, Any], kinds: Any) -> int:
    """The most references to one of its values of these kinds, some passing ones included."""
    return max([getrefcount(value) for value in table.values() if type(value) in kinds], default=0)


_ONE_HOLDER = _holders({0: []}, (list,))


def _is_out_of_reach(graph: Any) -> bool:
    """Whether only the graph itself leads to its stores and tensors."""
    fields = vars(graph)
    most = _holders(fields, (dict, *STORE_TYPES))
    for table in ("_node_store_dict", "_edge_store_dict"):
        most = max(most, _holders(fields.get(table, {}), STORE_TYPES))
    for store in graph.stores:
        most = max(most, _holders(vars(store), (dict,)), _holders(store._mapping, (Tensor,)))
    return most <= _ONE_HOLDER


def fill(cache: list[Any], snapshot: Snapshot, places: list[int]) -> int:
    """Makes entries pending that are in the snapshot. Returns how many must stay real, because
    somebody holds a part of them and could edit it unseen."""
    kind, held = PENDING[type(snapshot.data)], 0
    for place in places:
        graph = cache[place]
        if type(graph) is kind:
            continue
        if graph is None:
            graph = object.__new__(kind)
        elif not _is_out_of_reach(graph):
            held += 1
            continue
        _set_attribute(graph, _ORIGIN, (snapshot, place))
        _set_attribute(graph, "__class__", kind)
        cache[place] = graph
    return held
