"""A batch's attributes, each by one gather from a dataset's stored tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import N_KEYS

from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.batching import assembly
from adaptive_gnn_pyg.batching.arrays import bits_of, is_array, tensor_of
from adaptive_gnn_pyg.batching.assembly import Collated, Graphs, Sizes
from adaptive_gnn_pyg.batching.snapshots import Snapshot, Spans


class _Rows(Sizes):
    def __init__(self, spans: Spans, places: Any) -> None:
        super().__init__(spans.sizes[places])
        self._firsts = spans.starts[places]
        self._index: Any = None

    def index(self) -> Any:
        """For each row of the batch, that of the dataset."""
        if self._index is None:
            self._index = (self._firsts - self.starts[:-1]).repeat(self.each)
            self._index += np.arange(len(self._index))
        return self._index


def _gathered(whole: Tensor, dim: int, rows: Any) -> Tensor:
    shape = list(whole.shape)
    shape[dim] = len(rows)
    out = assembly.shared_memory(whole, lambda: math.prod(shape))
    out = whole.new_empty(shape) if out is None else out.resize_(shape)
    if is_array(whole) and policy.gathers_on_one_thread(out):
        bits_of(whole).take(rows, dim, bits_of(out), "clip")  # "raise" would fill a buffer first
        return out
    index = torch.from_numpy(rows).to(whole.device)  # with `out=`, the patch leaves these alone
    if dim == -1:  # along which `index_select` is many times slower
        return torch.gather(whole, dim, index.expand(shape), out=out)
    return torch.index_select(whole, dim, index, out=out)


class Stored(Graphs):
    """Of a class with PyG's own rules. It declines where those need the graphs themselves."""

    def __init__(self, snapshot: Snapshot, places: list[int]) -> None:
        super().__init__(snapshot.model, len(places))
        self._snapshot, self._places, self._array = snapshot, places, np.array(places)
        self._rows: dict[Spans, _Rows] = {}

    def _rows_of(self, key: Any, name: str) -> _Rows:
        spans = self._snapshot.spans[key, name]
        if spans not in self._rows:
            self._rows[spans] = _Rows(spans, self._array)
        return self._rows[spans]

    def values(self, key: Any, name: str) -> list[Any]:
        store = self._snapshot.stores[key]
        whole = vars(store).get("_num_nodes") if name == "num_nodes" else store._mapping[name]
        if type(whole) is not list:
            raise Declined
        return list(map(whole.__getitem__, self._places))

    def nodes(self, key: Any) -> Sizes | None:
        names = (self.first._store if key is None else self.first._node_store_dict[key])._mapping
        if "num_nodes" in names:
            return Sizes(self.values(key, "num_nodes"))
        name = next(filter(N_KEYS.__contains__, names), None)
        is_known = name and type(self._snapshot.stores[key]._mapping[name]) is Tensor
        return self._rows_of(key, name) if name and is_known else None

    def batch_and_ptr(self, key: Any, device: torch.device | None) -> tuple[Tensor, Tensor]:
        raise Declined

    def collated(self, store: Any, name: str) -> Collated:
        key = store._key
        whole = self._snapshot.stores[key]._mapping[name]
        if type(whole) is list:
            values = self.values(key, name)
            if type(values[0]) not in (str, np.ndarray):
                raise Declined
            return values, torch.arange(self.count + 1), None
        rows, incs = self._rows_of(key, name), self.stock_incs(store, name)
        dim = self._snapshot.dims[key, name]
        if incs is None or whole.requires_grad:
            raise Declined
        if whole.dim() >= 4 and not whole.is_contiguous():  # joining keeps the channels last
            raise Declined
        if not policy.repays_index_per_row(self.count, rows.starts[-1]):
            raise Declined
        is_shifted = incs.ndim > 1 or incs[-1] != 0
        if is_shifted and not assembly.may_shift(whole.dtype, whole.dim(), incs):
            raise Declined
        if incs.ndim > 1 and whole.shape[-2] != incs.shape[1]:
            raise Declined
        value = _gathered(whole, dim, rows.index())
        if is_shifted:
            assembly.shift(value, dim, rows, incs)
        return value, tensor_of(rows.starts), tensor_of(incs)
