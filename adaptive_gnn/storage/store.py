"""An open store."""

from __future__ import annotations

import copy
import errno
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format import audit
from adaptive_gnn.storage.format.manifest import MANIFEST, PAGE, VERSION, Manifest, read_manifest
from adaptive_gnn.storage.format.tables import Table
from adaptive_gnn.storage.names import Names


def _open_tables(path: Path) -> tuple[Manifest, dict[str, Table]]:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "there is no store at", str(path))
    if not (path / MANIFEST).is_file():
        raise StoreError(f"{path} is not a store: {path / MANIFEST} is missing")
    manifest = read_manifest(path / MANIFEST)
    while True:
        try:
            return manifest, {name: Table(path, manifest, name) for name in manifest.tables()}
        except FileNotFoundError as error:
            earlier, manifest = manifest, read_manifest(path / MANIFEST)
            if manifest.id == earlier.id:  # or else it was replaced just now
                raise StoreError(f"{error.filename} is missing from its store") from None


class Store:
    """A graph on disk, from :func:`open`. It stays the same even if its folder is replaced."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._manifest, self._tables = _open_tables(self.path)
        self.num_nodes, self.num_edges = self._manifest.num_nodes, self._manifest.num_edges
        self.names = Names(self.num_nodes, self._tables)
        self.classes = copy.copy(self._manifest.classes)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self._manifest.id)

    def describe(self) -> dict[str, Any]:
        """The counts, row types and file sizes, as plain JSON values."""
        manifest = self._manifest
        sizes = {name: table.pages * PAGE for name, table in self._tables.items()}
        rows = {
            name: kind and {"dtype": kind.dtype, "shape": list(kind.shape)}
            for name, kind in (("features", manifest.features), ("labels", manifest.labels))
        }
        return {
            "path": str(self.path),
            "version": VERSION,
            "num_nodes": self.num_nodes,
            "num_edges": self.num_edges,
            "max_degree": manifest.max_degree,
            **rows,
            "names": manifest.names,
            "classes": copy.copy(manifest.classes),
            "block_size": manifest.block_size,
            "bytes": sum(sizes.values()),
            "table_bytes": sizes,
            "notes": copy.deepcopy(manifest.notes),
        }

    def verify(self, progress: Callable[[int], object] | None = None) -> None:
        """Reads everything, and raises :class:`StoreError` at the first fault.

        ``progress`` is called with the number of bytes checked since its last call.
        """
        audit.verify(self._manifest, self._tables, progress)

    def to_pyg(self) -> tuple[Any, Any]:
        """A read-only ``(FeatureStore, GraphStore)``, which PyG's loaders take as their data."""
        integration = importlib.import_module("adaptive_gnn_pyg.storage")
        return integration.StoredFeatures(self), integration.StoredGraph(self)


def _reopen(path: Path, store_id: str) -> Store:
    store = Store(path)
    if store._manifest.id != store_id:
        raise StoreError(f"{path} has been replaced since it was opened")
    return store


def open(path: str | os.PathLike[str]) -> Store:
    """Checks the manifest and the size of each file. Pages are checked whenever they are read."""
    return Store(path)
