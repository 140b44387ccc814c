"""The rules that tie a store's tables together, checked on streams in constant memory."""

from __future__ import annotations

import numpy as np

from adaptive_gnn.storage.format.integers import Array, pair_sum


def check_range(values: Array, limit: int, name: str) -> None:
    if len(values) and not 0 <= values.min() <= values.max() < limit:
        bad = values.min() if values.min() < 0 else values.max()
        raise ValueError(f"{name} holds {bad}, but its values must lie in [0, {limit})")


class Audit:
    """Raises ValueError. ``first`` is the number of a chunk's first row in its table."""

    def __init__(self, num_nodes: int, num_edges: int) -> None:
        self._num_nodes, self._num_edges = num_nodes, num_edges
        self._numbering = self._edge_ids = 0

    def user_ids(self, first: int, ids: Array) -> None:
        check_range(ids, self._num_nodes, "user_ids")
        self._numbering += pair_sum(ids, np.arange(first, first + len(ids)))

    def stored_ids(self, first: int, ids: Array) -> None:
        check_range(ids, self._num_nodes, "stored_ids")
        self._numbering -= pair_sum(np.arange(first, first + len(ids)), ids)

    def edges(self, first: int, src: Array, edge_ids: Array) -> None:
        check_range(src, self._num_nodes, "src")
        check_range(edge_ids, self._num_edges, "edge_ids")
        self._edge_ids += pair_sum(edge_ids) - pair_sum(np.arange(first, first + len(src)))

    def finish(self) -> None:
        if self._numbering % 2**64:
            raise ValueError("user_ids and stored_ids are not inverse permutations")
        if self._edge_ids % 2**64:
            raise ValueError(f"edge_ids must hold each id in [0, {self._num_edges}) once")


class Degrees:
    """The manifest's summary of the in-degrees."""

    def __init__(self) -> None:
        self.largest = 0
        self._counts = np.zeros(64, np.int64)

    def add(self, degrees: Array) -> None:
        self.largest = max(self.largest, int(degrees.max(initial=0)))
        self._counts += np.bincount(np.frexp(degrees)[1], minlength=64)

    @property
    def counts(self) -> list[int]:
        return self._counts[: self.largest.bit_length() + 1].tolist()
