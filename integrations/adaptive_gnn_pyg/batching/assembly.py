"""Makes a batch attribute by attribute, wherever its graphs are kept."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Batch, Data, batch
from torch_geometric.data.storage import EdgeStorage, NodeStorage

from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.device import mode
from adaptive_gnn_pyg.batching.arrays import bits_of, is_array, tensor_of
from adaptive_gnn_pyg.batching.classes import GRAPHS

stock: Any = importlib.import_module("torch_geometric.data.collate")

Collated = tuple[Any, Any, Any]
"""An attribute's value, where each graph's part starts, and what was added to each part."""


class Sizes:
    """How many rows each graph has of something."""

    def __init__(self, each: Any) -> None:
        self.each = np.asarray(each, dtype=np.int64)
        self.starts = np.zeros(len(self.each) + 1, dtype=np.int64)
        """Of each graph's rows in the batch, and the end of the last."""
        np.add.accumulate(self.each, out=self.starts[1:])

    def batch_and_ptr(self, device: torch.device | None) -> tuple[Tensor, Tensor]:
        graphs = np.arange(len(self.each), dtype=np.int64).repeat(self.each)
        ids, ptr = tensor_of(graphs), tensor_of(self.starts)
        return (ids, ptr) if device is None else (ids.to(device), ptr.to(device))


def shared_memory(like: Tensor, count: Callable[[], int]) -> Tensor | None:
    """In a worker, room for a result of so many numbers, which is then not copied again."""
    if get_worker_info() is None:
        return None
    storage = like.untyped_storage()._new_shared(count() * like.itemsize, device=like.device)
    return like.new(storage).resize_(0)


def may_shift(dtype: torch.dtype, dims: int, incs: Any) -> bool:
    """Whether adding its offset to a graph's value keeps that value's type and dimensions."""
    is_kept = dtype is torch.int64 or (dtype is torch.int32 and incs.ndim == 1)
    return is_kept and incs.ndim <= dims + 1


def shift(joined: Tensor, dim: int, sizes: Sizes, incs: Any) -> None:
    """Adds each graph's offset to its part. It raises for an offset that does not fit."""
    dims = joined.dim()
    offsets = incs.reshape((len(incs),) + (1,) * (dims + 1 - incs.ndim) + incs.shape[1:])
    offsets = offsets.swapaxes(0, dim % dims + 1).squeeze(0).repeat(sizes.each, dim)
    if is_array(joined):
        ids = bits_of(joined)
        ids += offsets
    else:
        joined.add_(torch.from_numpy(offsets).to(joined.device))


class Graphs(ABC):
    """Those of one batch. They have the class, stores and keys of ``first``."""

    def __init__(self, first: Any, count: int) -> None:
        if mode.is_transformed() or torch._C._len_torch_dispatch_stack():
            raise Declined
        if not torch.empty(0).is_cpu:  # another default device
            raise Declined
        self.first, self.count = first, count

    @abstractmethod
    def values(self, key: Any, name: str) -> list[Any]:
        """Each graph's value of an attribute, in the store with this key."""

    @abstractmethod
    def collated(self, store: Any, name: str) -> Collated:
        """For an attribute of one of the first graph's stores."""

    @abstractmethod
    def nodes(self, key: Any) -> Sizes | None:
        """Each graph's ``num_nodes`` in a store, if one attribute tells it for all of them."""

    @abstractmethod
    def batch_and_ptr(self, key: Any, device: torch.device | None) -> tuple[Tensor, Tensor]:
        """For a store whose :meth:`nodes` are not known."""

    def stock_incs(self, store: Any, name: str) -> Any:
        """What PyG's own ``__inc__`` sums up to, as an array; None if it has to be asked."""
        is_typed = not isinstance(self.first, Data)
        if "batch" in name:
            return None
        if not is_typed and ("index" in name or name == "face"):
            nodes = self.nodes(None)
            return None if nodes is None else nodes.starts[:-1]
        if is_typed and "index" in name and type(store) is EdgeStorage:
            ends = store._key[::2]
            if any(
                e not in self.first._node_store_dict or e in self.first._global_store for e in ends
            ):
                return None
            src, dst = map(self.nodes, ends)
            return np.stack([src.starts, dst.starts], 1)[:-1, :, None] if src and dst else None
        return np.zeros(self.count, dtype=np.int64)

    def _empty_batch(self, cls: Any) -> Any:
        kind = type(self.first)
        if cls is Batch and kind in GRAPHS and (made := vars(batch).get(f"{kind.__name__}Batch")):
            return type.__call__(made)  # `Batch(...)` makes a class and reads a signature each time
        return cls() if cls is kind else cls(_base_cls=kind)

    def assembled(
        self, cls: Any, add_batch: bool, follow_batch: Any, exclude_keys: Any
    ) -> Collated:
        """What PyG's ``collate`` returns."""
        out = self._empty_batch(cls)
        out.stores_as(self.first)
        out_stores, stores = out.stores, self.first.stores
        if [store._key for store in out_stores] != [store._key for store in stores]:
            raise Declined
        followed, excluded = set(follow_batch or ()), set(exclude_keys or ())
        slice_dict: dict[Any, Any] = {}
        inc_dict: dict[Any, Any] = {}
        device = None
        for out_store, store in zip(out_stores, stores, strict=True):
            key, made = store._key, out_store._mapping
            for name in store._mapping:
                if name in excluded:
                    continue
                if name in ("num_nodes", "ptr"):
                    values = self.values(key, name)
                    if name == "num_nodes":
                        out_store._num_nodes, out_store.num_nodes = values, sum(values)
                    continue
                value, slices, incs = self.collated(store, name)
                if isinstance(value, Tensor) and value.is_cuda:
                    device = value.device
                made[name] = value
                for table, entry in ((slice_dict, slices), (inc_dict, incs)):
                    (table if key is None else table.setdefault(key, {}))[name] = entry
                if name in followed:
                    out_store[f"{name}_batch"], out_store[f"{name}_ptr"] = (
                        Sizes(slices.diff().tolist()).batch_and_ptr(device)
                        if type(slices) is Tensor and slices.dim() == 1
                        else stock._batch_and_ptr(slices, device)
                    )
            if add_batch and isinstance(store, NodeStorage) and store.can_infer_num_nodes:
                nodes = self.nodes(key)
                made["batch"], made["ptr"] = (
                    nodes.batch_and_ptr(device) if nodes else self.batch_and_ptr(key, device)
                )
        return out, slice_dict, inc_dict
