"""``GATConv``, ``GATv2Conv`` and ``TransformerConv`` on a GPU, when nobody asks for the weights.

With edge features, ``GATConv`` is served on the CPU too. Each function gives the layer's
result, or None to leave the call to the layer's own code.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, TransformerConv
from torch_geometric.utils import _softmax

from adaptive_gnn.device import devices
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.loops import with_fresh_loops
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.ops.attention import attend, draw_keep, project, separate
from adaptive_gnn.ops.attention import description as forms
from adaptive_gnn.ops.attention.packed import packed
from adaptive_gnn.ops.attention.running import Operands
from adaptive_gnn.ops.attention.scored import can_score, scored
from adaptive_gnn_pyg import eligibility
from adaptive_gnn_pyg.layers import inputs
from adaptive_gnn_pyg.layers.attention_edges import edge_features, edge_scores
from adaptive_gnn_pyg.layers.heads import gated, per_head
from adaptive_gnn_pyg.layers.ordering import may_reorder
from adaptive_gnn_pyg.layers.products import joined_product, product
from adaptive_gnn_pyg.layers.unobserved import home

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


def _has_kernels(edge_index: Any) -> bool:
    return type(edge_index) is Tensor and edge_index.device.type == devices.KERNEL_DEVICE


def _folds_edges(layer: Any, x: Any, edge_index: Any, attr: Any) -> bool:
    """Whether the general operators would be spared ``GATConv``'s edges x width tensors."""
    if attr is None or layer.lin_edge is None:
        return False
    first = x[0] if type(x) in (tuple, list) and x else x
    return (
        all(type(tensor) in PLAIN_TYPES for tensor in (edge_index, first, attr, layer.att_edge))
        and first.dtype is attr.dtype
        and may_reorder(attr, layer.att_edge)
    )


def _sides(
    layer: Any, reduce: str, x: Any, edge_index: Any, attr: Any, size: Any, returns_weights: Any
) -> tuple[Presumed, Tensor, Tensor | None] | None:
    if reduce != "sum" or returns_weights is not None or not _scores_as_stock(layer):
        return None
    if attr is not None and (
        eligibility.features_obstacle(attr, edge_index)
        or attr.dim() not in (1, 2)
        or attr.shape[:1] != edge_index.shape[1:]
    ):
        return None
    sides = inputs.bipartite(layer, x, edge_index, size)
    if sides is not None and attr is not None:  # which rows are kept depends on the loops
        sides[0].confirm()
    return sides


def _are_usable(layer: Any, like: Tensor, *vectors: Any) -> bool:
    shape = (1, layer.heads, layer.out_channels)
    for vector in vectors:
        if eligibility.features_obstacle(vector, like) or vector.shape != shape:
            return False
    return type(layer.negative_slope) in (int, float)


def _attend(
    layer: Any,
    presumed: Presumed,
    form: forms.Form,
    operands: Operands,
    dtype: torch.dtype,
    make_addend: Callable[[], Tensor | None],
    constants: tuple[float, ...] = (),
    scale: float = 1.0,
) -> Tensor:
    """``dtype`` is that of the products in the score, whose sum autocast may widen.

    The addend is made after the mask, as in stock code, since it may draw random numbers too.
    """
    if dtype.itemsize == 2 and devices.is_under_autocast(operands.tensors[0]):
        dtype = torch.float32
    dropout = layer.dropout if layer.training else 0.0
    op = forms.shaped(form, operands.traits, dtype, scale, dropout, False, operands.packing)
    keep = None
    if dropout:  # a draw cannot be taken back
        walked = _walked(layer, presumed.confirmed())
        keep = draw_keep(walked.num_edges, op.heads, dropout, dtype, walked.device)
    addend = make_addend()

    def on_graph(graph: Graph) -> Tensor:
        walked = _walked(layer, graph)
        if layer.concat or op.heads == 1:
            return attend(op, walked, operands, constants, keep, addend, flat=True)
        out = attend(op, walked, operands, constants, keep).mean(dim=1)
        return out if addend is None else out + addend

    return presumed.run(on_graph)


def _walked(layer: Any, graph: Graph) -> Graph:
    adds_loops = type(layer) is not TransformerConv and layer.add_self_loops
    return with_fresh_loops(graph) if adds_loops else graph


def _with_leaky_scores(
    layer: Any, graph: Presumed, form: forms.Form, operands: Operands, att: Tensor, residual: Any
) -> Tensor:
    """What follows the projections in both kinds of GAT."""
    bias, slope = layer.bias, (layer.negative_slope,)
    dtype = torch.promote_types(operands.tensors[0].dtype, att.dtype)
    if residual is None:
        return _attend(layer, graph, form, operands, dtype, lambda: bias, slope)
    out = _attend(layer, graph, form, operands, dtype, lambda: residual, slope)
    return out if bias is None else out + bias


def _residual(layer: Any, x_dst: Tensor | None) -> Any:
    return None if x_dst is None or layer.res is None else product(layer.res, x_dst)


def _gat_operands(
    layer: Any, graph: Graph, values: Tensor, x_dst: Tensor | None, is_square: bool
) -> list[Tensor]:
    """The values, and the scores of both ends."""
    if layer.lin is not None and is_square:
        return [*project(values, layer.att_src, layer.att_dst)]
    values, of_src = project(values, layer.att_src)
    if x_dst is None:
        return [values, of_src, of_src.new_zeros((graph.num_dst, layer.heads, 1))]
    own = per_head(layer, product(layer.lin_dst if layer.lin is None else layer.lin, x_dst))
    return [values, of_src, project(own, layer.att_dst)[1]]


def gat(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    size: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    has_edges = edge_attr is not None and layer.lin_edge is not None
    if not (_has_kernels(edge_index) or _folds_edges(layer, x, edge_index, edge_attr)):
        return None
    sides = _sides(layer, reduce, x, edge_index, edge_attr, size, return_attention_weights)
    att_src, att_dst = layer.att_src, layer.att_dst
    vectors = (att_src, att_dst, layer.att_edge) if has_edges else (att_src, att_dst)
    if sides is None or not _are_usable(layer, edge_index, *vectors):
        return None
    presumed, x_src, x_dst = sides
    graph = presumed.graph
    residual, lin = _residual(layer, x_dst), layer.lin
    values, is_square = product(layer.lin_src if lin is None else lin, x_src), x is x_src
    tensors = []
    if not (lin is not None and is_square and can_score(values, graph, vectors[:2])):
        tensors = _gat_operands(layer, graph, per_head(layer, values), x_dst, is_square)
    form, walked, others = forms.GAT, _walked(layer, graph), []
    if has_edges:
        form = forms.GAT_WITH_EDGES
        others = [edge_scores(layer, graph, edge_index, edge_attr)]
    if not form.fits(tensors + others, walked):
        return None
    operands = separate(tensors + others) if tensors else scored(values, vectors[:2], others)
    return _with_leaky_scores(layer, presumed, form, operands, att_src, residual)


def gatv2(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    if not _has_kernels(edge_index):
        return None
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None, return_attention_weights)
    if sides is None or not _are_usable(layer, edge_index, att := layer.att):
        return None
    presumed, x_src, x_dst = sides
    graph = presumed.graph
    if x_dst is None or (edge_attr is not None and layer.lin_edge is None):
        return None
    residual, matrix, tensors = _residual(layer, x_dst), None, []
    if x is x_src and not layer.share_weights:
        matrix = joined_product(layer, x, [layer.lin_l, layer.lin_r], (0, 1))
    if matrix is None:
        tensors = [per_head(layer, product(layer.lin_l, x_src))] * 2
        if not (layer.share_weights and x is x_src):
            tensors[1] = per_head(layer, product(layer.lin_r, x_dst))
    form, walked = forms.GATV2, _walked(layer, graph)
    tensors.append(att)
    if edge_attr is not None:
        form, attr = forms.GATV2_WITH_EDGES, edge_features(layer, graph, edge_index, edge_attr)
        tensors.append(per_head(layer, product(layer.lin_edge, attr)))
    if not form.fits(tensors, walked):
        return None
    operands = separate(tensors) if matrix is None else packed(matrix, att.shape[1:], 2, tensors)
    return _with_leaky_scores(layer, presumed, form, operands, att, residual)


def _can_join_skip(layer: Any, x: Tensor) -> bool:
    """It must have the result's shape and type. A lazy one draws its weights after the mask."""
    inputs = layer.in_channels
    is_lazy = (inputs if type(inputs) is int else inputs[1]) <= 0
    return (layer.concat or layer.heads == 1) and not is_lazy and not devices.is_under_autocast(x)


def transformer(
    layer: Any,
    reduce: str,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Tensor | None:
    if not _has_kernels(edge_index):
        return None
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None, return_attention_weights)
    if sides is None or (edge_attr is None) != (layer.lin_edge is None):
        return None
    presumed, x_src, x_dst = sides
    graph = presumed.graph
    if x_dst is None or (edge_attr is not None and edge_attr.dim() != 2):
        return None
    shape, matrix, tensors = (layer.heads, layer.out_channels), None, []
    is_added = layer.root_weight and layer.lin_beta is None
    if x is x_src:
        modules = [layer.lin_query, layer.lin_key, layer.lin_value]
        if is_added and _can_join_skip(layer, x):
            modules.append(layer.lin_skip)
        matrix = joined_product(layer, x, modules, (2, 1, 0, 3)[: len(modules)])
    if matrix is None:
        query, key = product(layer.lin_query, x_dst), product(layer.lin_key, x_src)
        tensors = [per_head(layer, t) for t in (product(layer.lin_value, x_src), key, query)]
    form = forms.TRANSFORMER
    if edge_attr is not None:
        form = forms.TRANSFORMER_WITH_EDGES
        tensors.append(per_head(layer, product(layer.lin_edge, edge_attr)))
    if not form.fits(tensors, graph):
        return None
    operands = separate(tensors) if matrix is None else packed(matrix, shape, 3, tensors)

    def make_addend() -> Any:
        return product(layer.lin_skip, x_dst) if is_added and operands.packing[1] < 4 else None

    dtype = operands.traits[1][1]
    out = _attend(layer, presumed, form, operands, dtype, make_addend, (), shape[1] ** -0.5)
    if is_added or not layer.root_weight:
        return out
    return gated(layer, out, product(layer.lin_skip, x_dst))
