"""Reads the features of a mini-batch on the device that sampled it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.sampling import pinned
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.sampling.placement import Place, moved


def _is_sliced(store: Any, key: str) -> bool:
    if not hasattr(store, "is_node_attr") or isinstance(store[key], (list, tuple)):
        return False
    return key == "edge_index" or store.is_node_attr(key) or store.is_edge_attr(key)


def _view(value: Any, device: torch.device) -> Tensor:
    value = unwrap(value)
    if type(value) not in PLAIN_TYPES:
        raise pinned.CannotPin(f"it is a {type(value).__name__}")
    if value.requires_grad:
        raise pinned.CannotPin("it needs a gradient")
    if value.layout is not torch.strided or value.is_nested or value.is_quantized:
        raise pinned.CannotPin("it is not dense")
    if value.is_conj() or value.is_neg():
        raise pinned.CannotPin("it is a conjugated or negated view")
    if not value.numel():
        return value.to(device)
    return pinned.device_view(value, device)


def _identity(value: Any) -> tuple[Any, ...]:
    plain = unwrap(value)
    if type(plain) in PLAIN_TYPES and plain.layout is torch.strided:
        return (
            id(value),
            plain.data_ptr(),
            plain.shape,
            plain.stride(),
            plain.dtype,
            plain.requires_grad,
        )
    return (id(value),)


class _Shown(NamedTuple):
    identities: list[Any]
    values: list[Any]
    """Kept, so that no other object gets one of the ids in ``identities``."""
    data: Any
    reasons: list[str]


class Features:
    """Under ``sample_on``, shows a ``Data`` or ``HeteroData`` as if it were on the GPU."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._shown: _Shown | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.place,)

    def of(self, data: Any) -> Any:
        """Call it for each mini-batch: it notices attributes that have been replaced."""
        if not self.place.pinned:
            return data
        items = [item for store in data.stores for item in store.items()]
        seen = [(key, *_identity(value)) for key, value in items]
        shown = self._shown
        if shown is None or shown.identities != seen:
            shown = self._shown = _Shown(seen, items, *self._map(data))
        for reason in shown.reasons:
            reporting.fall_back("pinned features", reason)
        return shown.data

    def _map(self, data: Any) -> tuple[Any, list[str]]:
        shown, reasons = copy.copy(data), []
        for store, out in zip(data.stores, shown.stores, strict=True):
            for key, value in store.items():
                on_gpu = isinstance(value, Tensor) and not value.is_cpu
                if not on_gpu and _is_sliced(store, key):
                    try:
                        out[key] = _view(value, self.place.device)
                    except pinned.CannotPin as reason:
                        reasons.append(f"'{key}' is gathered on the host: {reason}")
        return shown, reasons

    def deliver(self, batch: Any) -> Any:
        """Moves what is not yet on the GPU, but for ``input_id``, which indexes users' inputs."""
        device = self.place.device
        if not self.place.on_host:
            for store in batch.stores:
                for key, value in list(store._mapping.items()):
                    if isinstance(value, Tensor):
                        if value.device != device and key != "input_id":
                            store[key] = value.to(device, non_blocking=not value.is_pinned())
                    elif hasattr(value, "to") and not isinstance(value, torch.nn.Module):
                        store[key] = value.to(device)
        if self.place.pinned:
            pinned.finish_reading(device)
        return batch


def take(value: Tensor, index: Tensor) -> Tensor:
    return value[moved(index, value.device)]


def sliced(
    data: Any, sizes: tuple[int, int], nodes: Tensor, edges: Tensor, skip: Collection[str]
) -> Iterator[tuple[str, Any]]:
    """A subgraph's attributes, for the samplers that judge a tensor by its first dimension."""
    num_nodes, num_edges = sizes
    for key, value in data:
        if key not in skip:
            rows = len(value) if isinstance(value, Tensor) and value.dim() else None
            if rows == num_edges and (rows != num_nodes or "edge" in key):
                value = take(value, edges)
            elif rows == num_nodes:
                value = take(value, nodes)
            yield key, value
