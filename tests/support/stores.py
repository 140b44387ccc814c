"""Small stores, written straight through the writer in a random stored order."""

import re

import numpy as np
import torch

import adaptive_gnn as ag
from adaptive_gnn.storage.format.writer import StoreWriter
from adaptive_gnn.storage.readers.arrays import HeldArray


def _add_rows(writer, name, table, ids):
    array = HeldArray(table, name)
    (rows,) = array.read(len(table))
    writer.add_rows(name, rows[ids], array.bits_of)


def write_store(path, src, dst, num_nodes, x=None, y=None, names=None, chunk=1000, **options):
    src, dst = np.asarray(src, np.int64), np.asarray(dst, np.int64)
    user_ids = np.random.default_rng(0).permutation(num_nodes)
    stored = user_ids.argsort()
    order = stored[dst].argsort(kind="stable")
    with StoreWriter(path, **options) as writer:
        writer.set_counts(num_nodes, len(src))
        for first in range(0, len(order), chunk):
            ids = order[first : first + chunk]
            writer.add_edges(stored[src[ids]], stored[dst[ids]], ids)
        for first in range(0, max(num_nodes, 1), chunk):
            part = slice(first, first + chunk)
            writer.add_ids("user_ids", user_ids[part])
            writer.add_ids("stored_ids", stored[part])
            if x is not None:
                _add_rows(writer, "features", x, user_ids[part])
            if y is not None:
                _add_rows(writer, "labels", y, user_ids[part])
            if names is not None:
                writer.add_names(names[part])
        writer.publish()
    return ag.storage.open(path)


def skewed_edges(num_nodes, num_edges):
    """Node 0 is a hub on both sides, and the last nodes have no edges."""
    generator = torch.Generator().manual_seed(1)
    return (torch.rand(2, num_edges, generator=generator) ** 4 * (num_nodes - 3)).long().unbind()


def table_file(store, name):
    return next(store.path.glob(f"{name}.*"))


def flip_bit(file, offset):
    with open(file, "r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ 1]))


def raw(rows):
    return rows.cpu().contiguous().view(-1).view(torch.uint8) if rows.numel() else torch.zeros(0)


def assert_same_batches(found, expected, x=None, y=None):
    """Against the in-memory sampler's, bit for bit. It holds one mini-batch at a time."""
    for batch, wanted in zip(found, expected, strict=True):
        assert batch.num_sampled_nodes == wanted.num_sampled_nodes
        assert batch.num_sampled_edges == wanted.num_sampled_edges
        for name in ("node_ids", "edge_index", "edge_ids"):
            assert getattr(batch, name).dtype == torch.int64
            assert torch.equal(getattr(batch, name).cpu(), getattr(wanted, name)), name
        for rows, table in ((batch.x, x), (batch.y, y)):
            if table is None:
                assert rows is None
                continue
            assert (rows.dtype, rows.shape[1:]) == (table.dtype, table.shape[1:])
            assert len(rows) == len(wanted.node_ids)
            assert torch.equal(raw(rows), raw(table[wanted.node_ids]))


def least_budget(store, seeds, fanouts, batch_size, **options):
    try:
        ag.storage.BlockLoader(store, seeds, fanouts, batch_size, 0, **options)
    except ValueError as error:
        return int(re.search(r"\((\d+) bytes\)", str(error))[1])
    raise AssertionError("a budget of 0 was accepted")


def tight_loader(store, seeds, fanouts, batch_size, spare, **options):
    arguments = store, seeds, fanouts, batch_size
    budget = least_budget(*arguments, **options) + spare
    return ag.storage.BlockLoader(*arguments, budget, **options)
