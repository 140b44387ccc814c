"""``GATConv``, ``GATv2Conv`` and ``TransformerConv`` on a GPU, when nobody asks for the weights.

Each function gives the layer's result, or None to leave the call to the layer's own code.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import _softmax, loop

from adaptive_gnn import devices
from adaptive_gnn.graph import Graph
from adaptive_gnn.ops.attention import attend, draw_keep, project
from adaptive_gnn.ops.attention import description as forms
from adaptive_gnn.structure.loops import with_fresh_loops
from adaptive_gnn_pyg import eligibility
from adaptive_gnn_pyg.layers import inputs
from adaptive_gnn_pyg.layers.heads import folded_scores, gated, per_head
from adaptive_gnn_pyg.layers.ordering import may_reorder
from adaptive_gnn_pyg.layers.unobserved import affine_of, home

_EDGE_METHODS = ("edge_updater", "edge_update")


def _scores_as_stock(layer: Any) -> bool:
    kind, state = type(layer), layer.__dict__
    homes = (kind.__module__, MessagePassing.__module__)
    return (
        not (state["_edge_update_forward_pre_hooks"] or state["_edge_update_forward_hooks"])
        and state.keys().isdisjoint(_EDGE_METHODS)
        and home(kind.edge_updater).startswith(homes)
        and home(kind.edge_update) in homes
        and home(sys.modules[kind.__module__].softmax) == _softmax.__name__
        and (state["flow"], state["node_dim"]) == ("source_to_target", 0)
        and type(layer.dropout) in (int, float)
        and 0 <= layer.dropout <= 1
    )


def _sides(
    layer: Any, reduce: str, x: Any, edge_index: Any, attr: Any, size: Any, returns_weights: Any
) -> tuple[Graph, Tensor, Tensor | None] | None:
    if (
        reduce != "sum"
        or returns_weights is not None
        or type(edge_index) is not Tensor
        or edge_index.device.type != devices.KERNEL_DEVICE
        or not _scores_as_stock(layer)
    ):
        return None
    if attr is not None and (
        eligibility.features_obstacle(attr, edge_index)
        or attr.dim() not in (1, 2)
        or attr.shape[:1] != edge_index.shape[1:]
    ):
        return None
    return inputs.bipartite(layer, x, edge_index, size)


def _are_usable(layer: Any, like: Tensor, *vectors: Any) -> bool:
    shape = (1, layer.heads, layer.out_channels)
    for vector in vectors:
        if eligibility.features_obstacle(vector, like) or vector.shape != shape:
            return False
    return type(layer.negative_slope) in (int, float)


def _edge_features(layer: Any, graph: Graph, edge_index: Tensor, attr: Tensor) -> Tensor:
    """A matrix with a row for each edge of the graph that the layer walks."""
    if layer.add_self_loops:
        count = min(graph.num_src, graph.num_dst)
        others = loop.remove_self_loops(edge_index, attr)
        attr = loop.add_self_loops(*others, layer.fill_value, count)[1]
    return attr.view(-1, 1) if attr.dim() == 1 else attr


def _attend(
    layer: Any,
    graph: Graph,
    form: forms.Form,
    tensors: list[Tensor],
    dtype: torch.dtype,
    make_addend: Callable[[], Tensor | None],
    constants: tuple[float, ...] = (),
    scale: float = 1.0,
) -> Tensor | None:
    """``dtype`` is that of the products in the score, whose sum autocast may widen.

    The addend is made after the mask, as in stock code, since it may draw random numbers too.
    """
    if not form.fits(tensors, graph):
        return None
    if dtype.itemsize == 2 and tensors[0].is_cuda and torch.is_autocast_enabled("cuda"):
        dtype = torch.float32
    dropout = layer.dropout if layer.training else 0.0
    op = form.of(tensors, dtype, scale, dropout)
    keep = draw_keep(graph.num_edges, op.heads, dropout, dtype, graph.device)
    addend = make_addend()
    if layer.concat or op.heads == 1:
        return attend(op, graph, tensors, constants, keep, addend, flat=True)
    out = attend(op, graph, tensors, constants, keep).mean(dim=1)
    return out if addend is None else out + addend


def _with_leaky_scores(
    layer: Any, graph: Graph, form: forms.Form, tensors: list[Tensor], att: Tensor, residual: Any
) -> Tensor | None:
    """What follows the projections in both kinds of GAT."""
    graph, bias = with_fresh_loops(graph) if layer.add_self_loops else graph, layer.bias
    dtype, slope = torch.promote_types(tensors[0].dtype, att.dtype), (layer.negative_slope,)
    if residual is None:
        return _attend(layer, graph, form, tensors, dtype, lambda: bias, slope)
    out = _attend(layer, graph, form, tensors, dtype, lambda: residual, slope)
    return out if out is None or bias is None else out + bias


def _residual(layer: Any, x_dst: Tensor | None) -> Any:
    return None if x_dst is None or layer.res is None else layer.res(x_dst)


def _edge_scores(layer: Any, attr: Tensor) -> Tensor:
    vector, affine = layer.att_edge, affine_of(layer.lin_edge, attr)
    if affine is None or affine[1] is not None or not may_reorder(attr, affine[0]):
        return project(per_head(layer, layer.lin_edge(attr)), vector)[1]
    return folded_scores(layer, attr, affine[0], vector)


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
    att_src, att_dst = layer.att_src, layer.att_dst
    has_edges = edge_attr is not None and layer.lin_edge is not None
    vectors = (att_src, att_dst, layer.att_edge) if has_edges else (att_src, att_dst)
    if sides is None or not _are_usable(layer, edge_index, *vectors):
        return None
    graph, x_src, x_dst = sides
    residual, lin = _residual(layer, x_dst), layer.lin
    values = per_head(layer, (layer.lin_src if lin is None else lin)(x_src))
    if lin is not None and x is x_src:
        values, of_src, of_dst = project(values, att_src, att_dst)
    elif x_dst is None:
        values, of_src = project(values, att_src)
        of_dst = of_src.new_zeros((graph.num_dst, layer.heads, 1))
    else:
        own = per_head(layer, (layer.lin_dst if lin is None else lin)(x_dst))
        (values, of_src), of_dst = project(values, att_src), project(own, att_dst)[1]
    form, tensors = forms.GAT, [values, of_src, of_dst]
    if has_edges:
        form = forms.GAT_WITH_EDGES
        tensors.append(_edge_scores(layer, _edge_features(layer, graph, edge_index, edge_attr)))
    return _with_leaky_scores(layer, graph, form, tensors, att_src, residual)


def gatv2(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None, return_attention_weights)
    if sides is None or not _are_usable(layer, edge_index, att := layer.att):
        return None
    graph, x_src, x_dst = sides
    if x_dst is None or (edge_attr is not None and layer.lin_edge is None):
        return None
    residual = _residual(layer, x_dst)
    left = right = per_head(layer, layer.lin_l(x_src))
    if not (layer.share_weights and x is x_src):
        right = per_head(layer, layer.lin_r(x_dst))
    form, tensors = forms.GATV2, [left, right, att]
    if edge_attr is not None:
        form, attr = forms.GATV2_WITH_EDGES, _edge_features(layer, graph, edge_index, edge_attr)
        tensors.append(per_head(layer, layer.lin_edge(attr)))
    return _with_leaky_scores(layer, graph, form, tensors, att, residual)


def transformer(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None, return_attention_weights)
    if sides is None or sides[2] is None or (edge_attr is None) != (layer.lin_edge is None):
        return None
    if edge_attr is not None and edge_attr.dim() != 2:
        return None
    graph, x_src, x_dst = sides
    query, key = per_head(layer, layer.lin_query(x_dst)), per_head(layer, layer.lin_key(x_src))
    form, tensors = forms.TRANSFORMER, [per_head(layer, layer.lin_value(x_src)), key, query]
    if edge_attr is not None:
        form = forms.TRANSFORMER_WITH_EDGES
        tensors.append(per_head(layer, layer.lin_edge(edge_attr)))
    is_added = layer.root_weight and layer.lin_beta is None

    def make_addend() -> Any:
        return layer.lin_skip(x_dst) if is_added else None

    out = _attend(layer, graph, form, tensors, key.dtype, make_addend, (), layer.out_channels**-0.5)
    if out is None or is_added or not layer.root_weight:
        return out
    return gated(layer, out, layer.lin_skip(x_dst))
