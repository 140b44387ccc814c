"""``DNAConv``, with its queries, keys and values on the nodes."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn.functional import dropout
from torch_geometric.nn.conv import dna_conv

from adaptive_gnn.capture.eligibility import features_obstacle
from adaptive_gnn.capture.ownership import has_module_hooks, home, runs_own
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers import dna as dna_layer
from adaptive_gnn_pyg.layers import inputs
from adaptive_gnn_pyg.layers.mixtures import repays
from adaptive_gnn_pyg.layers.seams import seam


def _maps(block: Any, x: Tensor) -> list[Any] | None:
    """Of an attention block whose calls nobody would miss."""
    if (
        not runs_own(block, dna_conv.MultiHead, "forward")
        or "compute_attention" in vars(block)
        or home(dna_conv.MultiHead.compute_attention) != dna_conv.__name__
        or has_module_hooks(block)
        or not x.shape[2] == block.in_channels == block.out_channels
    ):
        return None
    maps = [block.lin_q, block.lin_k, block.lin_v]
    for each in maps:
        if not runs_own(each, dna_conv.Linear, "forward") or has_module_hooks(each):
            return None
        if not may_reorder(x, each.weight) or each.out_channels != x.shape[2]:
            return None
    return maps


def dna(layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
    if not (reduce.is_linear and layer.node_dim == 0 and inputs.is_edge_index(edge_index)):
        return None
    if features_obstacle(x, edge_index) or x.dim() != 3 or not x.numel():
        return None
    block, nodes = layer.multi_head, x.shape[0]
    maps = _maps(block, x)
    if maps is None or not repays(x, edge_index, x.shape[1] * x.shape[2]):
        return None
    if layer.normalize and layer._cached_edge_index is not None:
        edge_index, edge_weight = layer._cached_edge_index
    elif layer.normalize:
        options = (nodes, False, layer.add_self_loops, layer.flow, x.dtype)
        edge_index, edge_weight = dna_conv.gcn_norm(edge_index, edge_weight, *options)
        if layer.cached:
            layer._cached_edge_index = (edge_index, edge_weight)
    if not (inputs.is_edge_index(edge_index) and edge_index.device == x.device):
        return None
    is_vector = inputs.is_none_or_vector(edge_weight, edge_index.shape[1], edge_index)
    if edge_weight is None or not is_vector or edge_weight.dtype != x.dtype:
        return None
    edges = inputs.edges_of(layer, edge_index, nodes, nodes)
    if edges is None:
        return None

    def shares_of(scores: Tensor) -> Tensor:
        return dropout(dna_conv.restricted_softmax(scores, dim=-1), block.dropout, block.training)

    return dna_layer.dna(edges, reduce, x, edge_weight, maps, block.heads, shares_of)


SEAMS = (seam(dna_conv.DNAConv, dna),)
