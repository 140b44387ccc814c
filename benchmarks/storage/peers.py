"""The usual ways to train from disk. They draw the loader's own samples, with its kernels."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import make_key
from benchmarks.storage.dataset import FANOUTS, HEADER, WIDTH, Dataset
from benchmarks.storage.direct import DirectFile

Reader = Callable[[np.ndarray], np.ndarray]
_ROW, _FAULTING_THREADS = 4 * WIDTH, 32


class Batch(NamedTuple):
    node_ids: Tensor
    x: Tensor


def _epoch(data: Dataset, sources_at: Reader, rows_at: Reader) -> Iterator[Batch]:
    """Offsets are in memory. Sampling finds positions, so its lists are pages never written."""
    offsets = torch.from_numpy(np.load(data.file("offsets")))
    blank = mmap.mmap(-1, 4 * int(offsets[-1]), mmap.MAP_PRIVATE)
    lists = Adjacency(offsets, torch.frombuffer(blank, dtype=torch.int32), None, data.num_nodes)
    del offsets
    key = make_key(0).derive("epoch", 0)
    for number, nodes in enumerate(data.seeds().split(data.batch_size)):
        known = 0
        for hop, fanout in enumerate(FANOUTS):
            picks = sample_hop(lists, nodes[known:], fanout, key._replace(batch=number, hop=hop))
            reached = torch.from_numpy(sources_at(picks.edge_ids.numpy())).long()
            known, (nodes, _) = len(nodes), relabel(reached, nodes)
        yield Batch(nodes, torch.from_numpy(rows_at(nodes.numpy())))


def direct_rows(data: Dataset, budget: int) -> Iterator[Batch]:
    """The budget, less an index of 8 bytes a node, caches the rows with the most out-edges."""
    sources, uses = data.mapped("sources"), np.zeros(data.num_nodes, np.int64)
    for first in range(0, len(sources), 2**26):
        uses += np.bincount(sources[first : first + 2**26], minlength=len(uses))
    cached = np.sort(np.argsort(-uses)[: max(budget - 8 * len(uses), _ROW) // _ROW])
    slots, cache = np.full(len(uses), -1, np.int32), data.mapped("features")[cached]
    slots[cached] = np.arange(len(cached))
    with ExitStack() as stack:
        ids, rows = (
            stack.enter_context(closing(DirectFile(data.file(name))))
            for name in ("sources", "features")
        )

        def rows_at(nodes: np.ndarray) -> np.ndarray:
            found = slots[nodes]
            x, missed = cache.take(found, 0, mode="clip"), np.flatnonzero(found < 0)
            x[missed] = rows.gather(HEADER + nodes[missed] * _ROW, _ROW).view(np.float32)
            return x

        def sources_at(positions: np.ndarray) -> np.ndarray:
            return ids.gather(HEADER + 4 * positions, 4).view(np.int32)[:, 0]

        yield from _epoch(data, sources_at, rows_at)


def _take(pool: ThreadPoolExecutor, table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    out = np.empty((len(ids), *table.shape[1:]), table.dtype)

    def fill(places: np.ndarray) -> None:
        out[places] = table.take(ids[places], 0, mode="clip")

    list(pool.map(fill, np.array_split(np.argsort(ids), _FAULTING_THREADS)))
    return out


def memmap(data: Dataset, budget: int) -> Iterator[Batch]:
    """Without read-ahead, and on many threads so that faults overlap. The caller limits memory."""
    tables: list[Any] = [data.mapped("sources"), data.mapped("features")]
    for table in tables:
        table.base.madvise(mmap.MADV_RANDOM)
    with ThreadPoolExecutor(_FAULTING_THREADS) as pool:
        yield from _epoch(data, *(partial(_take, pool, np.asarray(table)) for table in tables))
