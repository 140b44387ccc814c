"""A ``DataLoader``'s batch of an ``InMemoryDataset``, without a copy of each of its graphs."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import Subset
from torch.utils.data._utils.fetch import _MapDatasetFetcher
from torch_geometric.data import Batch, InMemoryDataset, batch
from torch_geometric.loader.dataloader import Collater

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.batching import pending, snapshots
from adaptive_gnn_pyg.batching.classes import GRAPHS, RULES, STORES, Methods, are_all
from adaptive_gnn_pyg.batching.listed import COLLATE
from adaptive_gnn_pyg.batching.snapshots import Snapshot
from adaptive_gnn_pyg.batching.stored import Stored

_COLLATER = Methods((Collater,), "__call__")
_BATCH = Methods((Batch,), "from_data_list")
_SUBSET = Methods((Subset,), "__getitem__", "__getitems__")
_DATASET = Methods((InMemoryDataset,), "__getitem__", "__getitems__", "get", "len", "indices")
_COPYING = Methods(GRAPHS, "__copy__")
_INTEGERS = {int, np.int64, np.int32}


def _picked(ids: Any, positions: list[Any]) -> list[Any]:
    if not _INTEGERS.issuperset(map(type, positions)):
        raise Declined
    try:
        if type(ids) in (list, tuple, range):
            return list(map(ids.__getitem__, positions))
        if type(ids) in (Tensor, np.ndarray) and ids.ndim == 1:
            picked: list[Any] = ids[np.array(positions)].tolist()
            return picked
    except IndexError:
        pass
    raise Declined


def _are_below(places: list[Any], count: int) -> bool:
    return _INTEGERS.issuperset(map(type, places)) and min(places) >= 0 and max(places) < count


def _located(dataset: Any, positions: list[Any]) -> tuple[Any, list[Any], list[int]]:
    """The ``InMemoryDataset`` under any subsets, its cache or a new one, and the places of these
    graphs in it."""
    while isinstance(dataset, Subset) and _SUBSET.serve(dataset):
        dataset, positions = dataset.dataset, _picked(dataset.indices, positions)
    if not _DATASET.serve(dataset) or dataset.transform is not None:
        raise Declined
    count, chosen = dataset.len(), dataset._indices
    places = _picked(range(count) if chosen is None else chosen, positions)
    if count <= 1 or (chosen is not None and not _are_below(places, count)):
        raise Declined
    cache = getattr(dataset, "_data_list", None)
    if cache is not None and (type(cache) is not list or len(cache) != count):
        raise Declined
    return dataset, cache or [None] * count, places


def _snapshot_of(dataset: Any, cache: list[Any], places: list[int]) -> tuple[Snapshot, list[int]]:
    """The one that has all these graphs unedited, whether they are cached or not; and the places
    whose entries are not pending."""
    found, others = pending.sort_out(cache, places)
    missing = [place for place, graph in others.items() if graph is None]
    seen = len(others) - len(missing)
    if not policy.repays_comparing(seen, len(places)) and snapshots.has_failed(dataset):
        raise Declined
    snapshot = snapshots.current(dataset, missing) if missing or found is None else found
    if snapshot.count != len(cache) or found not in (None, snapshot):
        raise Declined
    if not all(graph is None or snapshot.has(graph, place) for place, graph in others.items()):
        raise Declined
    return snapshot, list(others)


def _gathered(dataset: Any, cache: list[Any], places: list[int], collater: Any) -> Any:
    snapshot, others = _snapshot_of(dataset, cache, places)
    options = (collater.follow_batch, collater.exclude_keys)
    out, slices, incs = Stored(snapshot, places).assembled(Batch, True, *options)
    out._num_graphs, out._slice_dict, out._inc_dict = len(places), slices, incs
    dataset._data_list = cache
    held = pending.fill(cache, snapshot, others)
    is_read = policy.is_read_too_often(snapshot.comparisons, snapshot.count)
    if is_read or not policy.repays_comparing(held, len(places)):
        snapshots.note_failure(dataset)
    reporting.operator_calls["collate", "stored tensors"] += 1
    return out


def _has_stock_class(graph: Any) -> bool:
    kind = graph.__class__
    return kind in GRAPHS and RULES.are_in(kind) and STORES.are_in(kind) and _COPYING.are_in(kind)


def fetch(_: Any, fetcher: Any, possibly_batched_index: Any) -> Any:
    collater, positions = fetcher.collate_fn, possibly_batched_index
    if type(collater) is not Collater or not fetcher.auto_collation or type(positions) is not list:
        raise Declined
    if not policy.repays_collating(len(positions)) or batch.collate is not COLLATE.replacement:
        raise Declined
    if not (_COLLATER.are_in(Collater) and _BATCH.are_in(Batch)):
        raise Declined
    dataset, cache, places = _located(fetcher.dataset, positions)
    if not _has_stock_class(dataset._data):
        raise Declined
    try:
        return _gathered(dataset, cache, places, collater)
    except Declined:
        snapshots.note_failure(dataset)
    graphs = list(map(cache.__getitem__, places))
    if not are_all(graphs, type(dataset._data)):
        raise Declined
    return collater(graphs)  # it only reads them, so they need not be copies


SEAMS = (Seam(_MapDatasetFetcher, "fetch", fetch),)
