"""A graph with its features and labels, as plain tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class GraphData:
    """A graph and whatever came with it.

    `edge_index` is `[2, num_edges]`, int64, sources above destinations. `graph_ptr` holds node
    offsets where the graph is a batch of small ones. A label of -1 means "unlabelled".
    """

    name: str
    num_nodes: int
    edge_index: Tensor
    x: Tensor | None = None
    y: Tensor | None = None
    train_mask: Tensor | None = None
    val_mask: Tensor | None = None
    test_mask: Tensor | None = None
    graph_ptr: Tensor | None = None

    @property
    def num_edges(self) -> int:
        return self.edge_index.size(1)

    @property
    def device(self) -> torch.device:
        return self.edge_index.device

    def indptr(self) -> Tensor:
        """Offsets of each node's in-edges, for edges sorted by destination, as ours are."""
        nodes = torch.arange(self.num_nodes + 1, device=self.device)
        return torch.searchsorted(self.edge_index[1], nodes)

    def to(self, device: torch.device | str) -> GraphData:
        moved: dict = {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved)
