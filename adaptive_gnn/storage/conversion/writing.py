"""Sorts edges and rows into stored order, and hands them to the store's writer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from adaptive_gnn.storage.conversion import threads
from adaptive_gnn.storage.conversion.intake import SeenRows, count_edges, discard
from adaptive_gnn.storage.conversion.sorting import Sorter, inverse
from adaptive_gnn.storage.conversion.workspace import Workspace
from adaptive_gnn.storage.format.writer import StoreWriter


def write_structure(
    space: Workspace, writer: StoreWriter, ends: Iterable[np.ndarray], order: np.ndarray
) -> np.ndarray:
    """Writes the order of the nodes and the edges, and returns the stored id of each node."""
    stored_ids, stored_degrees = inverse(order), np.zeros(len(order), np.int64)
    for piece in space.track(ends, "counting edges", None, count_edges):
        np.add.at(stored_degrees, piece[1::2], 1)
    stored_degrees = stored_degrees[order]
    count, done = int(stored_degrees.sum()), 0
    writer.set_counts(len(order), count)
    writer.add_ids("user_ids", order)
    writer.add_ids("stored_ids", stored_ids)
    sorter = Sorter(
        space, stored_degrees, src=np.int32, id=np.uint32 if count <= 2**32 else np.int64
    )
    pieces = space.track(ends, "sorting edges", count, count_edges)
    for piece in threads.mapped(stored_ids.take, pieces):
        src, dst = piece.reshape(-1, 2).T
        sorter.add(key=dst, src=src, id=np.arange(done, done + len(src)))
        done += len(src)
    pieces = space.track(sorter, "writing edges", count)
    threads.feed(lambda edges: writer.add_edges(edges["src"], edges["key"], edges["id"]), pieces)
    return stored_ids


def write_rows(
    space: Workspace,
    writer: StoreWriter,
    role: str,
    table: SeenRows,
    keys: Iterable[np.ndarray] | None,
    stored_ids: np.ndarray,
    in_order: bool,
) -> None:
    def write(rows: np.ndarray) -> None:
        writer.add_rows(role, rows.astype(table.dtype, copy=False), table.source.bits_of)

    write(np.empty((0, *table.source.shape), table.dtype))
    if (keys is not None or not in_order) and 0 not in table.source.shape:
        pieces = _permuted(space, role, table, keys, stored_ids)
        threads.feed(write, space.track(pieces, f"writing {role}", table.count))
    else:
        for rows in space.track(table.values, f"writing {role}", table.count):
            write(rows)


def _permuted(
    space: Workspace,
    role: str,
    table: SeenRows,
    keys: Iterable[np.ndarray] | None,
    stored_ids: np.ndarray,
) -> Iterator[np.ndarray]:
    once_each = np.broadcast_to(np.int8(1), table.count)
    sorter = Sorter(space, once_each, row=(table.dtype, table.source.shape))
    done, next_keys = 0, None if keys is None else iter(keys)
    for rows in space.track(table.values, f"sorting {role}", table.count):
        ids = slice(done, done + len(rows)) if next_keys is None else next(next_keys)
        sorter.add(key=stored_ids[ids], row=rows)
        done += len(rows)
    discard(table.values)
    return (records["row"] for records in sorter)
