"""Reads a whole store: every checksum, and the rules that tie its tables together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format.audit import Audit, Degrees
from adaptive_gnn.storage.format.files import drop_cached
from adaptive_gnn.storage.format.integers import Array, unpack
from adaptive_gnn.storage.format.manifest import PAGE, PAYLOAD, Manifest
from adaptive_gnn.storage.format.tables import Table

Chunks = Iterator[tuple[int, Array]]


def _chunks(table: Table, progress: Callable[[int], object] | None) -> Chunks:
    drop_cached(table.fd, 0, 0)  # it is the disk that is in question
    reported = 0
    for first, rows in table.chunks():
        yield first, rows
        done = -(-(first + len(rows)) * table.row_size // PAYLOAD) * PAGE
        drop_cached(table.fd, reported, max(done - reported, 1))
        if progress is not None:
            progress(done - reported)
        reported = done


def _steps(chunks: Chunks, total: int) -> Iterator[Array]:
    """The differences of values that must rise from 0 to ``total``."""
    last = 0
    for _, rows in chunks:
        values = unpack(rows)
        steps, last = np.diff(values, prepend=last), int(values[-1])
        if steps.min() < 0:
            raise ValueError("its values decrease")
        yield steps
    if last != total:
        raise ValueError(f"it ends at {last} instead of {total}")


def _check_offsets(manifest: Manifest, chunks: Chunks) -> None:
    degrees = Degrees()
    for number, steps in enumerate(_steps(chunks, manifest.num_edges)):
        if number == 0 and steps[0]:
            raise ValueError("it does not start at 0")
        degrees.add(steps[number == 0 :])
    if (degrees.largest, degrees.counts) != (manifest.max_degree, manifest.degree_counts):
        raise ValueError("its degrees are not those of the manifest")


def _check_table(manifest: Manifest, name: str, chunks: Chunks, audit: Audit) -> None:
    if name == "offsets":
        return _check_offsets(manifest, chunks)
    if name == "name_ends":
        for _ in _steps(chunks, manifest.name_bytes):
            pass
    for first, rows in chunks:
        if name == "edges":
            audit.edges(first, *map(unpack, np.hsplit(rows, [manifest.node_width])))
        elif name == "user_ids":
            audit.user_ids(first, unpack(rows))
        elif name == "stored_ids":
            audit.stored_ids(first, unpack(rows))


def verify(
    manifest: Manifest, tables: Mapping[str, Table], progress: Callable[[int], object] | None
) -> None:
    audit, place = Audit(manifest.num_nodes, manifest.num_edges), tables["edges"].file
    try:
        for name, table in tables.items():
            place = table.file
            _check_table(manifest, name, _chunks(table, progress), audit)
        place = place.parent
        audit.finish()
    except ValueError as error:
        raise StoreError(f"{place} is inconsistent: {error}") from None
