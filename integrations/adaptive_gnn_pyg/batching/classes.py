"""Which of PyG's methods an object still has, of those that batching passes over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

GRAPHS = (Data, HeteroData)
STORE_TYPES = frozenset((BaseStorage, NodeStorage, EdgeStorage, GlobalStorage))


class Methods:
    """Some attributes of classes, as their library defines them."""

    def __init__(self, kinds: tuple[type, ...], *names: str) -> None:
        self._names = names
        self._own = [self._of(kind) for kind in kinds]

    def _of(self, kind: type) -> list[Any]:
        return [getattr(kind, name, None) for name in self._names]

    def are_in(self, kind: type) -> bool:
        """False if a subclass has overridden one, or somebody has replaced it."""
        return self._of(kind) in self._own

    def serve(self, instance: Any) -> bool:
        return self.are_in(type(instance)) and vars(instance).keys().isdisjoint(self._names)


STORES = Methods(GRAPHS, "stores", "stores_as", "__getattribute__")
JOINING = Methods(GRAPHS, "__cat_dim__")
RULES = Methods(GRAPHS, "__inc__", "__cat_dim__", "num_nodes", "node_stores", "__getitem__")
"""With these, a graph's offsets follow from its keys and shapes."""


def are_all(values: Iterable[Any], kind: type) -> bool:
    return set(map(type, values)) == {kind}
