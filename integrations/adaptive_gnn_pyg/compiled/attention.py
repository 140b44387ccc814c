"""``GATConv``, ``GATv2Conv`` and ``TransformerConv``. None leaves a call to the layer's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch_geometric.utils import loop

from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ops import custom
from adaptive_gnn.ops.custom.snapshot import snapshot
from adaptive_gnn_pyg.compiled import inputs
from adaptive_gnn_pyg.layers.heads import folded, gated, per_head


def _sides(
    layer: Any, reduce: str, x: Any, edge_index: Any, edge_attr: Any, size: Any, returns: Any
) -> tuple[Tensor, Any, Any] | None:
    if reduce != "sum" or returns is not None or layer.flow != "source_to_target":
        return None
    sides = inputs.sides(layer, x, edge_index, size)
    if sides is None:
        return None
    if hasattr(layer, "negative_slope") and not inputs.has_our_leaky_relu(edge_index.device):
        return None
    if edge_attr is None:
        return sides
    fill = getattr(layer, "fill_value", None)
    is_served = not isinstance(fill, str) or fill in ("add", "sum", "mean")
    is_served = is_served and inputs.is_per_edge(edge_attr, edge_index, None)
    return sides if is_served and edge_attr.dim() <= 2 else None


def _edges(layer: Any, edge_index: Tensor, num_src: Any, num_dst: Any) -> custom.Edges:
    if layer.add_self_loops:
        edge_index = snapshot(edge_index)
    return inputs.edges_of(layer, edge_index, num_src, num_dst, layer.add_self_loops)


def _with_loops(layer: Any, edges: custom.Edges, attr: Tensor) -> Tensor:
    """Edge features as a matrix, with rows for the new loops."""
    attr = attr.view(-1, 1) if attr.dim() == 1 else attr
    if not layer.add_self_loops:
        return attr
    edge_index, (num_src, num_dst, _), _ = edges
    count, is_kept = min(num_src, num_dst), (edge_index[0] != edge_index[1]).view(-1, 1)
    attr = torch.where(is_kept, attr, 0)
    if not isinstance(layer.fill_value, str):
        fill = loop.compute_loop_attr(edge_index, attr, count, False, layer.fill_value)
        return torch.cat([attr, fill])
    given, real = inputs.edges_of(layer, edge_index, num_src, num_dst), accumulator(attr.dtype)
    fill = custom.apply(given, custom.COPY, (attr,), "e", attr.shape[1:], "v", "sum", real)
    if layer.fill_value == "mean":
        degrees = custom.apply(given, custom.COPY, (is_kept.to(real),), "e", (1,), "v", "sum", real)
        fill = fill / degrees.clamp(min=1)
    return torch.cat([attr, fill[:count].to(attr.dtype)])


def _edge_scores(layer: Any, attr: Tensor) -> Tensor:
    affine = inputs.reorderable(layer.lin_edge, attr)
    if affine is None or affine[1] is not None:
        scores: Tensor = per_head(layer, layer.lin_edge(attr)) * layer.att_edge
        return scores.sum(-1, keepdim=True)
    return linear(attr, folded(layer, affine[0], layer.att_edge)).unsqueeze(-1)


def _attend(
    layer: Any, edges: custom.Edges, form: str, tensors: Sequence[Tensor], **options: Any
) -> Tensor:
    dtype = tensors[0].dtype
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    dtype = tensors[0].new_zeros(1, dtype=dtype).sum().dtype  # autocast may widen the softmax
    dropout = layer.dropout if layer.training else 0.0
    out = custom.attend(edges, form, tensors, dtype, dropout=dropout, **options)
    return out.flatten(1) if layer.concat else out.mean(dim=1)


def _finished(layer: Any, out: Tensor, x_dst: Tensor | None) -> Tensor:
    if x_dst is not None and getattr(layer, "res", None) is not None:
        out = out + layer.res(x_dst)
    return out if layer.bias is None else out + layer.bias


def gat(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    size: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, size, return_attention_weights)
    if sides is None:
        return None
    x_src, x_dst, num_dst = sides
    is_shared = layer.lin is not None
    values = per_head(layer, (layer.lin if is_shared else layer.lin_src)(x_src))
    of_src = (values * layer.att_src).sum(-1, keepdim=True)
    if x_dst is None:
        of_dst = of_src.new_zeros((num_dst, layer.heads, 1))
    else:
        own = values
        if not (is_shared and isinstance(x, Tensor)):
            own = per_head(layer, (layer.lin if is_shared else layer.lin_dst)(x_dst))
        of_dst = (own * layer.att_dst).sum(-1, keepdim=True)
    edges = _edges(layer, edge_index, x_src.shape[0], num_dst)
    form, tensors = "GAT", [values, of_src, of_dst]
    if edge_attr is not None and layer.lin_edge is not None:
        of_edge = _edge_scores(layer, _with_loops(layer, edges, edge_attr))
        form, tensors = "GAT_WITH_EDGES", [*tensors, of_edge]
    out = _attend(layer, edges, form, tensors, constants=[layer.negative_slope])
    return _finished(layer, out, x_dst)


def gatv2(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None, return_attention_weights)
    if sides is None or sides[1] is None or (edge_attr is not None and layer.lin_edge is None):
        return None
    x_src, x_dst, num_dst = sides
    left = right = per_head(layer, layer.lin_l(x_src))
    if not (layer.share_weights and isinstance(x, Tensor)):
        right = per_head(layer, layer.lin_r(x_dst))
    edges = _edges(layer, edge_index, x_src.shape[0], num_dst)
    form, tensors = "GATV2", [left, right, layer.att]
    if edge_attr is not None:
        of_edge = per_head(layer, layer.lin_edge(_with_loops(layer, edges, edge_attr)))
        form, tensors = "GATV2_WITH_EDGES", [*tensors, of_edge]
    out = _attend(layer, edges, form, tensors, constants=[layer.negative_slope])
    return _finished(layer, out, x_dst)


def transformer(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None, return_attention_weights)
    if sides is None or sides[1] is None or (edge_attr is None) != (layer.lin_edge is None):
        return None
    x_src, x_dst, num_dst = sides
    query = per_head(layer, layer.lin_query(x_dst))
    key, value = per_head(layer, layer.lin_key(x_src)), per_head(layer, layer.lin_value(x_src))
    edges = inputs.edges_of(layer, edge_index, x_src.shape[0], num_dst)
    form, tensors = "TRANSFORMER", [value, key, query]
    if edge_attr is not None:
        form = "TRANSFORMER_WITH_EDGES"
        tensors.append(per_head(layer, layer.lin_edge(edge_attr)))
    out = _attend(layer, edges, form, tensors, scale=layer.out_channels**-0.5)
    if not layer.root_weight:
        return out
    skip: Tensor = layer.lin_skip(x_dst)
    if layer.lin_beta is None:
        return out + skip
    return gated(layer, out, skip)
