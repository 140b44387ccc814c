"""Writes a store from streams of chunks, in memory that does not grow with the graph."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from adaptive_gnn.storage.format.audit import Audit, check_range
from adaptive_gnn.storage.format.integers import Array, pack
from adaptive_gnn.storage.format.manifest import MANIFEST, Manifest, RowType, block_bytes, width_of
from adaptive_gnn.storage.format.publishing import Draft
from adaptive_gnn.storage.format.tables import TableWriter, file_name

_STEP = 2**16


def _pieces(*columns: Array) -> Iterator[list[Array]]:
    for first in range(0, len(columns[0]), _STEP):
        yield [np.array(column[first : first + _STEP], np.int64) for column in columns]


class StoreWriter(ExitStack):
    """A context manager that leaves nothing behind unless ``publish`` is called.

    Each ``add_`` method appends to a table of its own, so they may be called in any order. Those
    that take ids need ``set_counts`` first. What would make a wrong store raises ValueError.
    """

    def __init__(
        self, path: str | os.PathLike[str], overwrite: bool = False, block_size: int | str = 2**20
    ) -> None:
        super().__init__()
        self._block_size = block_bytes(block_size)
        self._tables: dict[str, TableWriter] = {}
        self._rows: Counter[str] = Counter()
        self._types: dict[str, RowType] = {}
        self._names: str | None = None
        self._last_edge = 0, -1
        self._draft = Draft(Path(path), overwrite)
        self.callback(self._draft.discard)
        self.scratch = self._draft.scratch
        """A folder on the store's disk that is removed with the draft, also after a kill."""

    def set_counts(self, num_nodes: int, num_edges: int) -> None:
        self._num_nodes, self._num_edges = num_nodes, num_edges
        self._node_width, self._audit = width_of(num_nodes - 1), Audit(num_nodes, num_edges)
        self._add_integers("offsets", np.zeros(1, np.int64), width_of(num_edges))

    def add_ids(self, name: str, ids: Array) -> None:
        """``user_ids`` in stored order, or ``stored_ids`` in the order of the user's ids."""
        for (piece,) in _pieces(ids):
            self._add_integers(name, piece, self._node_width)

    def add_edges(self, src: Array, dst: Array, edge_ids: Array) -> None:
        """Both ends as stored ids, sorted by ``dst`` and then by the original ``edge_ids``."""
        for sources, owners, ids in _pieces(src, dst, edge_ids):
            first = self._rows["edges"]
            check_range(owners, self._num_nodes, "dst")
            self._audit.see("edges", first, sources, ids)
            steps = np.diff(owners, prepend=self._last_edge[0])
            if ((steps < 0) | (steps == 0) & (np.diff(ids, prepend=self._last_edge[1]) <= 0)).any():
                raise ValueError("edges must be sorted by destination, and then by edge id")
            self._last_edge = int(owners[-1]), int(ids[-1])
            self._end_lists(self._last_edge[0], first, owners)
            halves = pack(sources, self._node_width), pack(ids, width_of(self._num_edges - 1))
            self._append("edges", np.concatenate(halves, axis=1))

    def add_rows(self, name: str, rows: Array, bits_of: str | None = None) -> None:
        """Features or labels in stored order. The first chunk, even an empty one, fixes the type.

        ``bits_of`` names a dtype that NumPy lacks, whose bits ``rows`` holds.
        """
        kind = RowType(bits_of or rows.dtype.name, rows.shape[1:])
        if self._types.setdefault(name, kind) != kind:
            raise ValueError(f"all rows of {name} must be {self._types[name]}, got {kind}")
        plain = np.ascontiguousarray(rows, rows.dtype.newbyteorder("<"))
        self._append(name, plain.reshape(-1).view(np.uint8).reshape(len(rows), kind.size))

    def add_names(self, names: Array | Sequence[str]) -> None:
        """An array of int64, or strings, in the order of the user's ids."""
        if isinstance(names, np.ndarray):
            self._names = "integers"
            self._append("names", pack(names, 8))
            return
        self._names, encoded = "strings", [name.encode() for name in names]
        ends = np.cumsum([len(name) for name in encoded]) + self._rows["names"]
        self._append("name_ends", pack(ends, 8))
        self._append("names", np.frombuffer(b"".join(encoded), np.uint8))

    def publish(
        self, notes: dict[str, Any] | None = None, classes: list[str] | None = None
    ) -> None:
        """Checks the store and makes it appear. ``notes`` is JSON about the conversion."""
        self._end_lists(self._num_nodes, self._rows["edges"], np.empty(0, np.int64))
        manifest = Manifest(
            id=self._draft.id,
            block_size=self._block_size,
            num_nodes=self._num_nodes,
            num_edges=self._num_edges,
            max_degree=self._audit.max_degree,
            degree_counts=self._audit.degree_counts,
            features=self._types.get("features"),
            labels=self._types.get("labels"),
            names=self._names,
            name_bytes=self._rows["names"] if self._names == "strings" else 0,
            notes=notes or {},
            classes=classes,
        )
        for name, (rows, _) in manifest.tables().items():
            if self._rows[name] != rows:
                raise ValueError(f"{name} must have {rows} rows, got {self._rows[name]}")
        self._audit.finish()
        for name in manifest.tables():
            self._table(name).finish()
        with (self._draft.folder / MANIFEST).open("xb") as stream:
            stream.write(manifest.to_bytes())
            stream.flush()
            os.fsync(stream.fileno())
        self._draft.publish()

    def _table(self, name: str) -> TableWriter:
        if name not in self._tables:
            self._tables[name] = TableWriter(self._draft.folder / file_name(self._draft.id, name))
            self.callback(self._tables[name].close)
        return self._tables[name]

    def _append(self, name: str, rows: Array) -> None:
        self._table(name).append(rows)
        self._rows[name] += len(rows)

    def _add_integers(self, name: str, values: Array, width: int) -> None:
        self._audit.see(name, self._rows[name], values)
        self._append(name, pack(values, width))

    def _end_lists(self, until: int, first_edge: int, owners: Array) -> None:
        """Writes the end of each list before that of node ``until``."""
        for first in range(self._rows["offsets"] - 1, until, _STEP):
            nodes = np.arange(first, min(first + _STEP, until))
            ends = first_edge + owners.searchsorted(nodes, "right")
            self._add_integers("offsets", ends, width_of(self._num_edges))
