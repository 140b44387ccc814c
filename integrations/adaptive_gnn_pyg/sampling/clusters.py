"""``loader.ClusterData``, where no extension brings METIS, and its loader."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch_geometric import typing
from torch_geometric.loader import ClusterData, ClusterLoader, cluster
from torch_geometric.utils.map import map_index

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.sampling.parts import parts_of
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling.validation import checked_edges


def metis(original: Callable[..., Tensor], self: Any, edge_index: Any, num_nodes: int) -> Tensor:
    src, dst = checked_edges(edge_index, (num_nodes, num_nodes))
    if typing.WITH_TORCH_SPARSE or typing.WITH_METIS:
        with suppress(ImportError):  # most builds of torch-sparse have no METIS
            return original(self, edge_index, num_nodes)
    return parts_of(src, dst, num_nodes, self.num_parts, self.recursive)


def _map_index(src: Tensor, index: Tensor) -> Any:
    return map_index(src, index) if len(src) else (src, src.bool())


def collate(original: Callable[..., Any], self: Any, batch: Any) -> Any:
    """Stock code fails on parts that have no edges, as those of isolated nodes."""
    with lent(cluster, map_index=_map_index):
        return original(self, batch)


SEAMS = (Seam(ClusterData, "_metis", metis), Seam(ClusterLoader, "_collate", collate))
