"""The loaders that sample a ``SparseTensor``. They also take ``ToSparseTensor``'s CSR matrix."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import typing
from torch_geometric.loader import NeighborSampler, utils

from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn_pyg.sampling import workers
from adaptive_gnn_pyg.sparse_tensor import converted, is_torch_matrix, stand_in

_has_values = WeakIdKeyDictionary()
"""For each whole matrix, which a mini-batch cannot afford to read."""


def initialise(
    original: Callable[..., Any], self: Any, edge_index: Any, *args: Any, **kwargs: Any
) -> None:
    original(self, converted(edge_index), *args, **kwargs)


def _warm_up(loader: Any) -> None:
    with torch.random.fork_rng(devices=()):
        loader.adj_t.sample_adj(loader.adj_t.storage.row()[:1], 1)


def get_iterator(original: Callable[..., Any], self: Any) -> Any:
    if not isinstance(self.adj_t, stand_in.SparseTensor):
        raise Declined
    return workers.on_host(original, self, "NeighborSampler mini-batch", _warm_up)


def filter_store(original: Callable[..., Any], store: Any, *args: Any, **kwargs: Any) -> Any:
    """The mini-batch gets a ``SparseTensor``."""
    if not typing.WITH_TORCH_SPARSE and is_torch_matrix(matrix := store.get("adj_t")):
        store, is_csr = copy.copy(store), matrix.layout == torch.sparse_csr
        convert = stand_in.SparseTensor.from_torch_sparse_csr_tensor if is_csr else converted
        store.adj_t = convert(matrix)  # the first reads no entries
    return original(store, *args, **kwargs)


def filter_edges(
    original: Callable[..., Any], store: Any, out_store: Any, *args: Any, **kwargs: Any
) -> None:
    """The mini-batch of a graph without weights has no values."""
    filter_store(original, store, out_store, *args, **kwargs)
    if not typing.WITH_TORCH_SPARSE and is_torch_matrix(matrix := store.get("adj_t")):
        value = out_store.adj_t.storage.value()
        if value is not None and stand_in.weights.are_ones(value):
            if matrix not in _has_values:
                _has_values[matrix] = converted(matrix).has_value()
            if not _has_values[matrix]:
                out_store.adj_t.set_value_(None)


class _LoaderSeam(Seam):
    qualifier = "loader."


SEAMS = (
    _LoaderSeam(NeighborSampler, "__init__", initialise),
    _LoaderSeam(NeighborSampler, "_get_iterator", get_iterator),
    Seam(utils, "filter_node_store_", filter_store),
    Seam(utils, "filter_edge_store_", filter_edges),
)
