"""``NodeLoader`` and ``LinkLoader``, and so the neighbour loaders and ``HGTLoader``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric.loader import LinkLoader, NodeLoader, PrefetchLoader
from torch_geometric.sampler import HGTSampler, NeighborSampler

from adaptive_gnn.capture import seams
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.relational import Seeds
from adaptive_gnn_pyg.sampling import budgets, placement, workers
from adaptive_gnn_pyg.sampling.epochs import (
    Epoch,
    draws_of,
    may_read_ahead,
    one_mini_batch,
    sampler_name,
)
from adaptive_gnn_pyg.sampling.neighbor_sampler import is_left_to_pyg_lib, place_of
from adaptive_gnn_pyg.sampling.placement import HOST, Place
from adaptive_gnn_pyg.sampling.prepared import Prepared

_METHODS = {
    NeighborSampler: ("sample_from_nodes", "sample_from_edges", "_sample"),
    HGTSampler: ("sample_from_nodes",),
}


def _served_sampler(loader: Any) -> Any:
    sampler = getattr(loader, sampler_name(loader), None)
    is_hgt = budgets.is_ours(sampler) and not isinstance(loader, LinkLoader)
    return sampler if is_hgt or isinstance(sampler, NeighborSampler) else None


def _refusal(sampler: Any, place: Place) -> seams.Bypassed | None:
    """Why an installed extension keeps the work, if it does."""
    if isinstance(sampler, NeighborSampler):
        if is_left_to_pyg_lib(sampler, place):
            return placement.left_to("pyg-lib", "NeighborSampler")
    elif budgets.is_left_to_torch_sparse(place):
        return placement.left_to("torch-sparse", "HGTSampler")
    return None


def _customisation(loader: Any, sampler: Any) -> str | None:
    """A user's code that ``Stages`` would pass over, and that expects host tensors."""
    if type(sampler) not in _METHODS:
        return f"the sampler is a {type(sampler).__name__}"
    kind = LinkLoader if isinstance(loader, LinkLoader) else NodeLoader
    for owner, base, names in (
        (loader, kind, ("collate_fn", "filter_fn")),
        (sampler, type(sampler), _METHODS[type(sampler)]),
    ):
        for name in names:
            if getattr(getattr(owner, name), "__func__", None) is not getattr(base, name):
                return f"{name} is overridden"
    return None


def _place(loader: Any, sampler: Any) -> Place:
    place = place_of(sampler, loader.data)
    if not place.on_host and (reason := _customisation(loader, sampler)):
        place = Place(HOST, obstacle=reason)
    place.note_obstacle(type(loader).__name__)
    return place


def _warm_up(loader: Any) -> None:
    sampler = getattr(loader, sampler_name(loader))
    if not hasattr(sampler, "perm"):  # it only holds other samplers
        return
    neighborhoods = draws_of(sampler)(sampler, HOST)
    topology, first = neighborhoods.topology, torch.zeros(1, dtype=torch.int64, device=HOST)
    nodes = {kind: first for kind, size in topology.num_nodes.items() if size}
    if nodes:
        times = dict.fromkeys(nodes, first.to(topology.time_dtype or first.dtype))
        neighborhoods.draw([Seeds(nodes, times)], Key(0))
    for relation in topology.relations.values():
        if relation.weights is not None and relation.lists.num_edges:
            relation.weights.tables("alias")


def get_iterator(original: Callable[..., Any], self: Any) -> Any:
    if (sampler := _served_sampler(self)) is None:
        return original(self)
    place = _place(self, sampler)
    if refusal := _refusal(sampler, place):
        return workers.noting(original(self), partial(seams.count, refusal))
    Prepared.of(sampler).review(sampler)
    if not place.on_host:
        return Epoch(self, place)
    is_plain = not (self.num_workers or _customisation(self, sampler))
    draws = draws_of(sampler)
    if is_plain and may_read_ahead(self):
        if not self.pin_memory:
            return Epoch(self, place, draws(sampler, HOST).gains_by_groups)
        if self.filter_per_worker and not self.pin_memory_device and torch.cuda.is_available():
            return Epoch(self, place, in_groups=False, pins=True)
    return workers.on_host(original, self, draws.operator, _warm_up)


def call(original: Callable[..., Any], self: Any, index: Any) -> Any:
    sampler = _served_sampler(self)
    if sampler is not None and not (place := _place(self, sampler)).on_host:
        return one_mini_batch(self, place, index)
    return original(self, index)


def transfer(original: Callable[..., Any], self: Any, batch: Any) -> Any:
    """``PrefetchLoader`` would pin a mini-batch that was sampled on a GPU, which raises."""
    values = (value for store in getattr(batch, "stores", ()) for value in store.values())
    if self.device_helper.is_gpu and any(getattr(value, "is_cuda", False) for value in values):
        return batch.to(self.device_helper.device, non_blocking=True)
    return original(self, batch)


SEAMS = (
    *(Seam(cls, "_get_iterator", get_iterator) for cls in (NodeLoader, LinkLoader)),
    *(Seam(cls, "__call__", call) for cls in (NodeLoader, LinkLoader)),
    Seam(PrefetchLoader, "non_blocking_transfer", transfer),
)
