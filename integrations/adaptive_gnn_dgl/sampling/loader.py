"""``DataLoader``: chooses how an epoch is sampled, and prepares for workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import dgl
from dgl import dataloading, utils

from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_dgl.relations import kept
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import epochs, routing
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.seeding import advance_labor, draw_from, draw_key

_LOADER = module("dataloading.dataloader")
_SERVED = (dataloading.BlockSampler, dataloading.ShaDowKHopSampler, dataloading.SAINTSampler)
_forking: ContextVar[Any] = ContextVar("forking", default=None)
"""The sampler of the loader that is starting its workers, which inherit this."""


def _load_kernels(g: Any, walks: bool) -> bool:
    key = Key(0)
    for etype, count in enumerate(layout_of(g).num_edges):
        if count:
            lists = lists_of(g, etype, "out" if walks else "in")
            node = lists.offsets.diff().argmax()[None]
            relabel(sample_hop(lists, node, 1, key).neighbours, node)
            if walks:
                walk(lists, node, 1, key)
    return True


def _prepare(g: Any, sampler: Any) -> None:
    """Loads the kernels, or each worker would in each epoch, and a prefetcher could time out."""
    if isinstance(sampler, _SERVED) and routing.would_take(g):
        walks = isinstance(sampler, dataloading.SAINTSampler)
        kept(g._graph, f"kernels, walks={walks}", lambda: _load_kernels(g, walks))


def _batch_dependency(sampler: Any) -> int:
    """For how many mini-batches LABOR keeps its numbers. 0 means for ever, or another sampler."""
    return int(sampler.cnt[1]) if isinstance(sampler, dataloading.LaborSampler) else 0


def _iterate(original: Callable[..., Any], loader: Any) -> Any:
    sampler = loader.graph_sampler
    if isinstance(sampler, dataloading.EdgePredictionSampler):
        sampler = sampler.sampler
    if loader.num_workers or loader.use_prefetch_thread:
        _prepare(loader.graph, sampler)
    if epochs.can_group(loader):
        return epochs.grouped(loader)
    if not loader.num_workers:
        return original(loader)
    draw_key()  # so that the workers of each epoch inherit another state
    if _batch_dependency(sampler) > 0:
        advance_labor(sampler, "epoch")
    token = _forking.set(sampler)
    try:
        return original(loader)
    finally:
        _forking.reset(token)


def _seeded(batches: Iterator[Any], key: Key) -> Iterator[Any]:
    draw_from(key)
    yield from batches


def _start_prefetcher(
    original: Callable[..., None], prefetcher: Any, loader: Any, batches: Any, *args: Any, **kw: Any
) -> None:
    """DGL's generator belongs to a thread, so ``dgl.seed`` would not reach the one that samples."""
    if loader.use_prefetch_thread and not loader.num_workers:
        batches = _seeded(batches, draw_key())
    original(prefetcher, loader, batches, *args, **kw)


def _start_worker(original: Callable[..., None], wrapper: Any, worker_id: int) -> None:
    """Forked workers would all draw the same numbers from DGL's generator."""
    utils.set_num_threads(1)
    dgl.seed(draw_key().seed % 2**31)
    if _batch_dependency(sampler := _forking.get()) == 1:
        advance_labor(sampler, "worker", worker_id)
    original(wrapper, worker_id)


SEAMS = [
    opaque(_LOADER.DataLoader, "__iter__", _iterate),
    opaque(_LOADER._PrefetchingIter, "__init__", _start_prefetcher),
    opaque(_LOADER.WorkerInitWrapper, "__call__", _start_worker),
]
