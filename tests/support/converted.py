"""Reads a store back into the user's ids and order."""

from types import SimpleNamespace

import numpy as np
import torch

from adaptive_gnn.storage.format.integers import unpack
from adaptive_gnn.storage.format.manifest import DTYPES


def _table(store, name):
    return store._tables[name].read(0, store._manifest.tables()[name].rows)


def stored_ids(store):
    return unpack(_table(store, "stored_ids"))


def _rows(store, role):
    if (kind := getattr(store._manifest, role)) is None:
        return None
    rows = torch.empty(store.num_nodes, *kind.shape, dtype=DTYPES[kind.dtype])
    rows.view(-1).view(torch.uint8).numpy()[:] = _table(store, role).ravel()
    return rows[stored_ids(store)]


def read_back(store):
    """``edges`` is [2, edges] in the order of their ids, and ``named`` the same by name."""
    store.verify()
    user_ids, records = unpack(_table(store, "user_ids")), _table(store, "edges")
    width = store._manifest.node_width
    dst = np.repeat(user_ids, np.diff(unpack(_table(store, "offsets"))))
    edges = np.stack([user_ids[unpack(records[:, :width])], dst])
    edges = edges[:, unpack(records[:, width:]).argsort()]
    names = list(store.names)
    named = [(names[u], names[v]) for u, v in edges.T.tolist()]
    x, y = _rows(store, "features"), _rows(store, "labels")
    return SimpleNamespace(edges=edges, named=named, names=names, x=x, y=y)
