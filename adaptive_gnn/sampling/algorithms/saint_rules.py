"""GraphSAINT's weights as PyG and DGL define them, which differ from the paper's."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.weights import Weights


def pyg_edge_tickets(row: Tensor, col: Tensor, out_degrees: Tensor, in_degrees: Tensor) -> Tensor:
    """Running totals of each source's in-degree plus its target's out-degree; of 1 if all are 0."""
    weights = in_degrees[row] + out_degrees[col]
    return (weights if weights.any() else weights + 1).cumsum(0)


def pyg_norms(
    node_hits: Tensor, edge_hits: Tensor, source_hits: Tensor, subgraphs: int
) -> tuple[Tensor, Tensor]:
    """``node_norm`` and ``edge_norm``, from the times that a node, an edge and its source came."""
    edge_norm = (source_hits.float() / edge_hits).clamp(max=1e4).nan_to_num(nan=0.1)
    return subgraphs / node_hits.float().clamp(min=0.1) / len(node_hits), edge_norm


def dgl_node_weights(lists: Adjacency) -> Tensor:
    """The degrees, and 1 for a node without edges."""
    return lists.offsets.diff().clamp(min=1).float()


def dgl_edge_weights(src: Tensor, dst: Tensor, outward: Adjacency, inward: Adjacency) -> Tensor:
    """``1 / out-degree of the source + 1 / in-degree of the destination``."""
    return dgl_node_weights(outward).reciprocal()[src] + dgl_node_weights(inward).reciprocal()[dst]


def urn_of(weights: Tensor) -> Weights:
    """All items in one list, from which each draw with replacement takes one."""
    count, device = len(weights), weights.device
    items = torch.arange(count, device=device)
    lists = Adjacency(torch.tensor([0, count], device=device), items, None, count).published()
    return Weights(lists, weights, uses=count)
