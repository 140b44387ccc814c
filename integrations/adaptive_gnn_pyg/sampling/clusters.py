"""``loader.ClusterData``'s partition, where no extension brings METIS."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch_geometric import typing
from torch_geometric.loader import ClusterData

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.sampling.parts import parts_of
from adaptive_gnn_pyg.sampling.validation import checked_edges


def metis(original: Callable[..., Tensor], self: Any, edge_index: Any, num_nodes: int) -> Tensor:
    src, dst = checked_edges(edge_index, (num_nodes, num_nodes))
    if typing.WITH_TORCH_SPARSE or typing.WITH_METIS:
        with suppress(ImportError):  # most builds of torch-sparse have no METIS
            return original(self, edge_index, num_nodes)
    return parts_of(src, dst, num_nodes, self.num_parts, self.recursive)


SEAMS = (Seam(ClusterData, "_metis", metis),)
