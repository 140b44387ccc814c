"""``DataLoader``: chooses how an epoch is sampled, and prepares for workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dgl
import torch

from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_dgl.replacing import Seam, module
from adaptive_gnn_dgl.sampling import epochs, routing
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_LOADER = module("dataloading.dataloader")


def _prepare_for_workers(g: Any, sampler: Any) -> None:
    """What is loaded before the fork is not loaded again by each worker in each epoch."""
    sampler = getattr(sampler, "sampler", None) if isinstance(sampler, _EDGES) else sampler
    if not isinstance(sampler, _SERVED) or not routing.would_take(g):
        return
    seed, key = torch.zeros(1, dtype=torch.int64, device="cpu"), Key(0)
    for etype, count in enumerate(layout_of(g).num_edges):
        for direction in ("in", "out") if count else ():
            lists = lists_of(g, etype, direction)
            node = lists.offsets.diff().argmax()[None]
            sample_hop(lists, node, 1, key)
            if isinstance(sampler, dgl.dataloading.SAINTSampler):
                walk(lists, node, 1, key)
    relabel(seed, seed)


def _iterate(original: Callable[..., Any], loader: Any) -> Any:
    if epochs.can_group(loader):
        return epochs.grouped(loader)
    if loader.num_workers:
        _prepare_for_workers(loader.graph, loader.graph_sampler)
        draw_key()  # so that the workers of each epoch inherit another state
    return original(loader)


def _start_worker(original: Callable[..., None], wrapper: Any, worker_id: int) -> None:
    """Forked workers would all draw the same numbers from DGL's generator."""
    dgl.utils.set_num_threads(1)
    dgl.seed(draw_key().seed % 2**31)
    original(wrapper, worker_id)


_EDGES = dgl.dataloading.EdgePredictionSampler
_SERVED = (
    dgl.dataloading.BlockSampler,
    dgl.dataloading.ShaDowKHopSampler,
    dgl.dataloading.SAINTSampler,
)
SEAMS = [
    Seam(_LOADER.DataLoader, "__iter__", _iterate),
    Seam(_LOADER.WorkerInitWrapper, "__call__", _start_worker),
]
