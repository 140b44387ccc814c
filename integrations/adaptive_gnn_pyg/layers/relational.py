"""``RGCNConv`` and ``FastRGCNConv``, with no loop over relations and no matrix per edge."""

from __future__ import annotations

from typing import Any

import torch
import torch_geometric.backend
import torch_geometric.typing
from torch import Tensor
from torch_geometric.nn import FastRGCNConv

from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle
from adaptive_gnn.graph import records
from adaptive_gnn.graph.pairs import pairs_of
from adaptive_gnn.ir.reducers import BY_ALIAS, SUM, Reducer
from adaptive_gnn.layers.rgcn import reduce_messages, transform_neighbours
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.ops.edges import Edges
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import usage_of
from adaptive_gnn_pyg.layers import inputs
from adaptive_gnn_pyg.layers.simple import has_our_ties

_HEURISTIC = "_use_segment_matmul_heuristic_output"


def _is_index(values: Any, edge_index: Tensor) -> bool:
    return not index_obstacle(values) and values.device == edge_index.device


def _repays(layer: Any, edge_index: Tensor, has_features: bool) -> bool:
    count, matrices = edge_index.shape[1], layer.weight
    work = count * (layer.in_channels_l if has_features else layer.out_channels)
    if type(layer) is FastRGCNConv:  # which has no loop, but copies a matrix for each edge
        work *= matrices.shape[-1] if has_features else 1
        if matrices.is_cuda and policy.is_familiar(usage_of(edge_index)):
            return True
    elif matrices.is_cuda or layer.num_relations >= policy.MANY_RELATIONS:
        return True
    return policy.is_large(matrices, count, work)


def _may_reduce_all_relations_at_once(layer: Any, has_features: bool) -> bool:
    """With pyg-lib, stock code may do so, which differs unless the reduction is a sum."""
    return (
        torch_geometric.typing.WITH_SEGMM
        and torch_geometric.backend.use_segment_matmul is not False
        and type(layer) is not FastRGCNConv
        and has_features
        and layer.num_bases is layer.num_blocks is None
    )


def _matrices(layer: Any) -> Tensor:
    weight: Tensor = layer.weight
    if layer.num_bases is None:
        return weight
    mixed: Tensor = layer.comp @ weight.view(layer.num_bases, -1)
    return mixed.view(layer.num_relations, layer.in_channels_l, layer.out_channels)


def _fits(layer: Any, x_src: Any, x_dst: Any, edge_index: Tensor) -> bool:
    """Both sides hold features, or both hold ids."""
    if not inputs.is_matrix(x_src, edge_index):
        are_ids = _is_index(x_src, edge_index) and _is_index(x_dst, edge_index)
        return are_ids and layer.num_blocks is None
    return inputs.is_matrix(x_dst, edge_index) and x_src.shape[1] == layer.in_channels_l


def rgcn(
    layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_type: Any = None
) -> Tensor | None:
    if not (
        inputs.is_edge_index(edge_index, may_refill=False) and _is_index(edge_type, edge_index)
    ):
        return None
    weight, num_types, is_fast = layer.weight, layer.num_relations, type(layer) is FastRGCNConv
    if (
        edge_type.shape[0] != edge_index.shape[1]
        or features_obstacle(weight, edge_index)
        or not weight.numel()
        or (layer.num_bases is None and weight.shape[0] != num_types)
        or not inputs.is_none_or_vector(layer.bias, layer.out_channels, edge_index)
        or not has_our_ties(reduce, edge_index)
        or (is_fast and not (reduce.is_linear and BY_ALIAS.get(layer.aggr) is reduce))
    ):
        return None
    x_src, x_dst = x if type(x) is tuple and len(x) == 2 else (x, x)
    if x_src is None:
        x_src = torch.arange(layer.in_channels_l, device=weight.device)
        x_dst = x_src if x is None else x_dst
    if not _fits(layer, x_src, x_dst, edge_index):
        return None
    has_features = x_src.is_floating_point()
    if not _repays(layer, edge_index, has_features) or (
        reduce is not SUM and _may_reduce_all_relations_at_once(layer, has_features)
    ):
        return None
    edges = inputs.edges_of(layer, edge_index, x_src.shape[0], x_dst.shape[0])
    types = records.lookup(edge_type).ids
    if not (isinstance(edges, Edges) and types.fits(num_types)):
        return None

    graph = edges.source.confirmed()
    pairs, sources = pairs_of(graph, types, num_types), graph.ids("u")
    if has_features:
        rows = transform_neighbours(pairs, reduce, x_src, _matrices(layer))
    elif is_fast and sources.highest >= layer.in_channels_l:
        return None
    else:  # the fast layer takes a node's position for its id
        ids = sources.values if is_fast or x is None else x_src.index_select(0, sources.values)
        rows = reduce_messages(pairs, reduce, _matrices(layer)[types.values, ids])
    root = layer.root
    if root is not None:
        root = x_dst @ root if has_features else root[x_dst]
    if is_fast:
        layer.fuse = False
    else:  # TorchScript takes this attribute's type from what a call has left in it
        layer.__dict__[_HEURISTIC] = bool(layer.__dict__.get(_HEURISTIC))
    dtype = None if is_fast else torch.get_default_dtype()
    return convolve(pairs.outward, SUM, rows, None, None, root, layer.bias, dtype)
