"""Reads rows by the user's ids, and the whole edge list, outside of any loader."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.storage.format.integers import Array, unpack
from adaptive_gnn.storage.format.tables import Table
from adaptive_gnn.storage.loading import scanner
from adaptive_gnn.storage.loading.assembly import typed
from adaptive_gnn.storage.loading.block_buffer import BlockBuffer
from adaptive_gnn.storage.loading.crew import Crew
from adaptive_gnn.storage.loading.memory import output
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.requests import Fetch, shift_for, sort_keys
from adaptive_gnn.storage.loading.schedule import checked_ids
from adaptive_gnn.storage.store import Store

_READERS = 4


def _fetch(source: scanner.Scanner, table: Table, rows: Array) -> Array:
    out, shift = output(len(rows) * table.row_size), shift_for(table.rows)
    if len(rows) > 2**shift:
        raise ValueError(f"one call may read {2**shift} rows of this store, got {len(rows)}")
    sort_keys(rows, shift, rows)
    source.scan(table, [Fetch(rows, [(0, len(rows))], shift, out, [0])])
    return out.reshape(len(rows), table.row_size)


def read_rows(store: Store, name: str, index: Any) -> Tensor:
    """The ``"features"`` or ``"labels"`` of these nodes. Threads and forks may call it."""
    ids, _ = checked_ids(index, store.num_nodes, "index")
    tables = [store._tables["stored_ids"], store._tables[name]]
    with Crew(_READERS, threading.Event()) as readers:
        crews = readers, Crew(1, threading.Event())
        slots = scanner.least_slots(tables) + _READERS
        source = scanner.Scanner(tables, slots, BlockBuffer(0, 0), crews, Meter())
        rows = _fetch(source, tables[1], unpack(_fetch(source, tables[0], ids)))
    return typed(torch.from_numpy(rows), len(ids), getattr(store._manifest, name))


def _integers(table: Table) -> Array:
    values = np.empty(table.rows, np.int64)
    for first, rows in table.chunks():
        values[first : first + len(rows)] = unpack(rows)
    return values


def read_edges(store: Store) -> tuple[Tensor, Tensor]:
    """Sources and destinations as the user's ids, in the original order."""
    user_ids, offsets = (_integers(store._tables[name]) for name in ("user_ids", "offsets"))
    src, dst = (np.empty(store.num_edges, np.int64) for _ in range(2))
    for first, rows in store._tables["edges"].chunks():
        sources, ids = map(unpack, np.hsplit(rows, [store._manifest.node_width]))
        owners = offsets.searchsorted(np.arange(first, first + len(rows)), "right") - 1
        src[ids], dst[ids] = user_ids[sources], user_ids[owners]
    return torch.from_numpy(src), torch.from_numpy(dst)
