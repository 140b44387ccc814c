"""Writes a store from streams of chunks, in memory that does not grow with the graph."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.storage.format.audit import Audit, Degrees, check_range
from adaptive_gnn.storage.format.integers import Array, pack
from adaptive_gnn.storage.format.manifest import (
    DTYPES,
    MANIFEST,
    MAX_BLOCK,
    PAGE,
    Manifest,
    RowType,
    is_block_size,
    width_of,
)
from adaptive_gnn.storage.format.publishing import Draft
from adaptive_gnn.storage.format.tables import TableWriter, file_name
from adaptive_gnn.storage.sizes import format_size, parse_size

_STEP = 2**16
_STEP_BYTES = 2**20


def _pieces(*columns: Array | Tensor) -> Iterator[list[Array]]:
    arrays = [np.asarray(column) for column in columns]
    for array in arrays:
        if array.ndim != 1 or len(array) != len(arrays[0]):
            raise ValueError(f"ids must be vectors of one length, got the shape {array.shape}")
        if len(array) and array.dtype.kind not in "iu":
            raise TypeError(f"ids must be integers, got {array.dtype}")
    for first in range(0, len(arrays[0]), _STEP):
        yield [array[first : first + _STEP].astype(np.int64) for array in arrays]


def _as_bytes(rows: Array | Tensor) -> Array:
    if isinstance(rows, Tensor):
        plain = torch.empty(rows.numel(), dtype=rows.dtype, device="cpu")
        plain.view(rows.shape).copy_(rows.detach())
        return plain.view(torch.uint8).numpy()
    return np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


class StoreWriter:
    """A context manager that leaves nothing behind unless ``publish`` is called.

    Each ``add_`` method appends to a table of its own, so they may be called in any order. Those
    that take ids need ``set_counts`` first. What would make a wrong store raises ValueError.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        block_size: int | str = 2**20,
    ) -> None:
        self._block_size = parse_size(block_size, "block_size")
        if not is_block_size(self._block_size):
            raise ValueError(
                f"block_size must be a multiple of {PAGE} bytes up to {format_size(MAX_BLOCK)}, "
                f"got {block_size!r}"
            )
        self._tables: dict[str, TableWriter] = {}
        self._rows: dict[str, int] = {}
        self._types: dict[str, RowType] = {}
        self._names: str | None = None
        self._degrees = Degrees()
        self._last_edge, self._last_offset = (0, -1), 0
        self._draft = Draft(Path(path), overwrite)
        self.scratch = self._draft.scratch
        """A folder on the store's disk that is removed with the draft, also after a kill."""

    def __enter__(self) -> StoreWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            for table in self._tables.values():
                table.close()
        finally:
            self._draft.discard()

    def set_counts(self, num_nodes: int, num_edges: int) -> None:
        self._num_nodes = checks.size(num_nodes, "num_nodes")
        self._num_edges = checks.size(num_edges, "num_edges")
        self._node_width = width_of(self._num_nodes - 1)
        self._audit = Audit(self._num_nodes, self._num_edges)
        self._append("offsets", pack(np.zeros(1), width_of(self._num_edges)))

    def add_user_ids(self, ids: Array | Tensor) -> None:
        """The user's id of each node, in stored order."""
        for (piece,) in _pieces(ids):
            self._audit.user_ids(self._rows.get("user_ids", 0), piece)
            self._append("user_ids", pack(piece, self._node_width))

    def add_stored_ids(self, ids: Array | Tensor) -> None:
        """The stored id of each node, in the order of the user's ids."""
        for (piece,) in _pieces(ids):
            self._audit.stored_ids(self._rows.get("stored_ids", 0), piece)
            self._append("stored_ids", pack(piece, self._node_width))

    def add_edges(self, src: Array | Tensor, dst: Array | Tensor, edge_ids: Array | Tensor) -> None:
        """Both ends as stored ids, sorted by ``dst`` and then by the original ``edge_ids``."""
        for sources, owners, ids in _pieces(src, dst, edge_ids):
            first = self._rows.get("edges", 0)
            check_range(owners, self._num_nodes, "dst")
            self._audit.edges(first, sources, ids)
            steps = np.diff(owners, prepend=self._last_edge[0])
            if ((steps < 0) | (steps == 0) & (np.diff(ids, prepend=self._last_edge[1]) <= 0)).any():
                raise ValueError("edges must be sorted by destination, and then by edge id")
            self._last_edge = int(owners[-1]), int(ids[-1])
            self._end_lists(self._last_edge[0], first, owners)
            halves = pack(sources, self._node_width), pack(ids, width_of(self._num_edges - 1))
            self._append("edges", np.concatenate(halves, axis=1))

    def add_features(self, rows: Array | Tensor) -> None:
        """Rows in stored order. The first chunk, even an empty one, fixes dtype and shape."""
        self._add_rows("features", rows)

    def add_labels(self, rows: Array | Tensor) -> None:
        self._add_rows("labels", rows)

    def add_names(self, names: Array | Sequence[str]) -> None:
        """An array of integers, or strings, in the order of the user's ids."""
        integers = isinstance(names, np.ndarray) and names.dtype.kind in "iu"
        kind = "integers" if integers else "strings"
        if self._names not in (None, kind):
            raise ValueError(f"names must all be {self._names}, got {kind}")
        self._names = kind
        for first in range(0, len(names), _STEP):
            piece = names[first : first + _STEP]
            if integers:
                check_range(np.maximum(piece, 0), 2**63, "names")
                self._append("names", pack(np.asarray(piece), 8))
                continue
            encoded = [name.encode() for name in piece]
            ends = np.cumsum([len(name) for name in encoded]) + self._rows.get("names", 0)
            self._append("name_ends", pack(ends, 8))
            self._append("names", np.frombuffer(b"".join(encoded), np.uint8))

    def publish(self, notes: dict[str, Any] | None = None) -> None:
        """``notes`` is JSON that describes the conversion, and has no effect on reading."""
        self._end_lists(self._num_nodes, self._rows.get("edges", 0), np.empty(0, np.int64))
        manifest = Manifest(
            id=self._draft.id,
            block_size=self._block_size,
            num_nodes=self._num_nodes,
            num_edges=self._num_edges,
            max_degree=self._degrees.largest,
            degree_counts=self._degrees.counts,
            features=self._types.get("features"),
            labels=self._types.get("labels"),
            names=self._names,
            name_bytes=self._rows.get("names", 0) if self._names == "strings" else 0,
            notes=notes or {},
        )
        for name, (rows, _) in manifest.tables().items():
            if self._rows.get(name, 0) != rows:
                raise ValueError(f"{name} must have {rows} rows, got {self._rows.get(name, 0)}")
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
        return self._tables[name]

    def _append(self, name: str, data: Array, rows: int | None = None) -> None:
        self._table(name).append(data)
        self._rows[name] = self._rows.get(name, 0) + (len(data) if rows is None else rows)

    def _end_lists(self, until: int, first_edge: int, owners: Array) -> None:
        """Writes the end of each list before that of node ``until``."""
        for first in range(self._rows["offsets"] - 1, until, _STEP):
            nodes = np.arange(first, min(first + _STEP, until))
            ends = first_edge + owners.searchsorted(nodes, "right")
            self._degrees.add(np.diff(ends, prepend=self._last_offset))
            self._last_offset = int(ends[-1])
            self._append("offsets", pack(ends, width_of(self._num_edges)))

    def _add_rows(self, name: str, rows: Array | Tensor) -> None:
        dtype = (
            str(rows.dtype).removeprefix("torch.") if isinstance(rows, Tensor) else rows.dtype.name
        )
        if dtype not in DTYPES:
            raise TypeError(f"{name} must have one of the dtypes {', '.join(DTYPES)}, got {dtype}")
        if not rows.shape:
            raise ValueError(f"{name} must have a row for each node, got a scalar")
        kind = RowType(dtype, tuple(rows.shape[1:]))
        if self._types.setdefault(name, kind) != kind:
            raise ValueError(f"all rows of {name} must be {self._types[name]}, got {kind}")
        step = max(_STEP_BYTES // max(kind.size, 1), 1)
        for first in range(0, len(rows), step):
            piece = rows[first : first + step]
            self._append(name, _as_bytes(piece), len(piece))
