"""A mini-batch from a store."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(eq=False)
class Batch:
    """The fields of the in-memory sampler's mini-batch, with features and labels."""

    node_ids: Tensor
    """The user's ids: the seeds, and then the other nodes as they were reached."""
    edge_index: Tensor
    """``[2, edges]``: places in ``node_ids`` of each neighbour and of the node that drew it."""
    edge_ids: Tensor
    num_sampled_nodes: list[int]
    num_sampled_edges: list[int]
    input_ids: Tensor
    """On the CPU: the places of these seeds among the loader's, or their ids for a mask."""
    is_padding: bool
    """Whether these seeds repeat a mini-batch of this epoch, to even out the ranks' steps."""
    _expand: str
    x: Tensor | None = None
    y: Tensor | None = None

    @property
    def batch_size(self) -> int:
        return self.num_sampled_nodes[0]

    def to_pyg(self) -> Any:
        """A ``Data`` as ``NeighborLoader`` gives it, which shares these tensors."""
        if self._expand != "new" and len(self.num_sampled_edges) > 1:
            raise ValueError(
                'to_pyg() needs expand="new": with "all", a node is sampled in several hops, and '
                "one edge_index would hold its edges several times"
            )
        return importlib.import_module("adaptive_gnn_pyg.storage").to_data(self)

    def to_dgl(self) -> tuple[Tensor, Tensor, list[Any]]:
        """``(input_nodes, output_nodes, blocks)``, as DGL's ``DataLoader`` gives them."""
        if self._expand != "all":
            raise ValueError(
                'to_dgl() needs a loader with expand="all", since each block must have edges into '
                "all nodes so far"
            )
        return importlib.import_module("adaptive_gnn_dgl.storage").to_blocks(self)
