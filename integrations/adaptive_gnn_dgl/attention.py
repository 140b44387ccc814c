"""DGL's attention layers on a GPU, when nobody asks for the weights.

Anything unusual or wrong takes the layer's own code, and gets its errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from dgl.nn.pytorch import conv
from torch import Tensor, nn

from adaptive_gnn import devices
from adaptive_gnn.module_hooks import has_module_hooks
from adaptive_gnn.ops.attention import attend, draw_keep, project
from adaptive_gnn.ops.attention import description as forms
from adaptive_gnn.ops.operator import FLOATS
from adaptive_gnn_dgl import bypass, core, degrees, operands
from adaptive_gnn_dgl.relations import Relation, relation_of
from adaptive_gnn_dgl.replacing import Shortcut, module

_EDGE_SOFTMAX = module("ops.edge_softmax").edge_softmax
_NEW_EDGES = 2**17
"""From here on, the kernels repay sorting a graph that is seen once."""
_SKIPPED = ("update_all", "apply_edges", "in_degrees")


class _Call(NamedTuple):
    relation: Relation
    src: Tensor
    dst: Tensor | None
    """None where the destinations are the first sources."""
    slope: tuple[float, ...] = ()
    dropout: float = 0.0


def _is_dense(x: Any, dims: int, relation: Relation, side: str) -> bool:
    return (
        type(x) in (Tensor, nn.Parameter)
        and x.layout is torch.strided
        and x.dtype in FLOATS
        and x.dim() == dims
        and (x.shape[0], x.device) == (relation.rows[side], relation.device)
    )


def _is_unobserved(child: Any, kind: type) -> bool:
    return type(child) is kind and "forward" not in vars(child) and not has_module_hooks(child)


def _call(layer: Any, g: Any, feat: Any) -> _Call | None:
    frames, kind = core.frames_of(g), type(g)
    if not frames or (relation := relation_of(g._graph)).device.type != devices.KERNEL_DEVICE:
        return None
    if type(feat) is tuple and len(feat) == 2 and _is_dense(feat[1], 2, relation, "v"):
        src, dst = feat
    elif frames[0] is frames[1] or (g.is_block and relation.rows["v"] <= relation.rows["u"]):
        src, dst = feat, None
    else:
        return None
    is_plain = (
        _is_dense(src, 2, relation, "u")
        and relation.rows["e"] > 0
        and kind.update_all is core.UPDATE_ALL.replacement
        and kind.apply_edges is core.APPLY_EDGES.replacement
        and vars(g).keys().isdisjoint(_SKIPPED)
        and not operands.obstacle(relation.device)
        and not (relation.rows["e"] < _NEW_EDGES and bypass.takes(relation, src))
        and (
            relation.is_converted or not (src.is_cuda and torch.cuda.is_current_stream_capturing())
        )
        and (layer._allow_zero_in_degree or degrees.reaches_every_node(g))
    )
    return _Call(relation, src, dst) if is_plain else None


def _gat_call(layer: Any, g: Any, feat: Any, *vectors: Any) -> _Call | None:
    leaky, drop = layer.leaky_relu, layer.attn_drop
    if not (_is_unobserved(leaky, nn.LeakyReLU) and _is_unobserved(drop, nn.Dropout)):
        return None
    if drop.inplace or not 0 <= drop.p <= 1 or (call := _call(layer, g, feat)) is None:
        return None
    traits = ((1, layer._num_heads, layer._out_feats), call.src.device)
    is_cast = call.src.is_cuda and torch.is_autocast_enabled("cuda")
    for vector in vectors:
        if (vector.shape, vector.device) != traits or not (
            is_cast or vector.dtype is call.src.dtype
        ):
            return None
    return _Call(*call[:3], (leaky.negative_slope,), drop.p if drop.training else 0.0)


def _per_head(layer: Any, x: Tensor) -> Tensor:
    return x.view(x.shape[0], layer._num_heads, layer._out_feats)


def _destinations(x: Tensor, call: _Call) -> Tensor:
    count = call.relation.rows["v"]
    return x if count == x.shape[0] else x[:count]


def _attend(
    call: _Call, form: forms.Form, tensors: list[Tensor], bias: Tensor | None, scale: float = 1.0
) -> Tensor | None:
    graph = call.relation.graph
    if not form.fits(tensors, graph):
        return None
    tensors[0] = operands.autocast(tensors[0])
    op = form.of(tensors, tensors[0].dtype, scale, call.dropout)
    keep = draw_keep(graph.num_edges, op.heads, call.dropout, op.dtype, graph.device)
    return attend(op, graph, tensors, call.slope, keep, bias)


def _finished(
    layer: Any, call: _Call, form: forms.Form, tensors: list[Tensor], h_dst: Tensor, bias: Any
) -> Any:
    residual = layer.res_fc
    out = _attend(call, form, tensors, bias)
    if out is None:
        return None
    if residual is not None:
        out = out + residual(h_dst).view(h_dst.shape[0], -1, layer._out_feats)
    return layer.activation(out) if layer.activation else out


def _gat_operands(layer: Any, call: _Call, fc_src: Any, fc_dst: Any) -> tuple[list[Tensor], Tensor]:
    """The values and the scores of both ends, and the destinations' features after dropout."""
    h_src = layer.feat_drop(call.src)
    if call.dst is None:
        values, of_src, of_dst = project(
            _per_head(layer, layer.fc(h_src)), layer.attn_l, layer.attn_r
        )
        return [values, of_src, _destinations(of_dst, call)], _destinations(h_src, call)
    h_dst = layer.feat_drop(call.dst)
    values, own = _per_head(layer, fc_src(h_src)), _per_head(layer, fc_dst(h_dst))
    return [*project(values, layer.attn_l), project(own, layer.attn_r)[1]], h_dst


def _projections(layer: Any) -> tuple[Any, Any]:
    return (layer.fc_src, layer.fc_dst) if "fc_src" in layer._modules else (layer.fc, layer.fc)


def _gat(
    layer: Any, graph: Any, feat: Any, edge_weight: Any = None, get_attention: Any = False
) -> Any:
    call = None if get_attention else _gat_call(layer, graph, feat, layer.attn_l, layer.attn_r)
    if call is None:
        return None
    if edge_weight is not None and not (
        _is_dense(edge_weight, 1, call.relation, "e") and edge_weight.dtype is layer.attn_l.dtype
    ):
        return None
    form, (tensors, h_dst) = forms.GAT, _gat_operands(layer, call, *_projections(layer))
    if edge_weight is not None:
        form = forms.GAT_WEIGHTED
        tensors.append(edge_weight[:, None, None].repeat(1, layer._num_heads, 1))
    bias = layer.bias if layer.has_explicit_bias else None
    return _finished(layer, call, form, tensors, h_dst, bias)


def _edge_gat(layer: Any, graph: Any, feat: Any, edge_feat: Any, get_attention: Any = False) -> Any:
    vectors = (layer.attn_l, layer.attn_r, layer.attn_edge)
    call = None if get_attention else _gat_call(layer, graph, feat, *vectors)
    if call is None or not _is_dense(edge_feat, 2, call.relation, "e"):
        return None
    tensors, h_dst = _gat_operands(layer, call, *_projections(layer))
    edges, of_edge = project(_per_head(layer, layer.fc_edge(edge_feat)), layer.attn_edge)
    tensors += (of_edge, edges)
    return _finished(layer, call, forms.EDGE_GAT, tensors, h_dst, layer.bias)


def _gatv2(layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    call = None if get_attention else _gat_call(layer, graph, feat, layer.attn)
    if call is None:
        return None
    h_src = layer.feat_drop(call.src)
    h_dst = h_src if call.dst is None else layer.feat_drop(call.dst)
    left = right = _per_head(layer, layer.fc_src(h_src))
    if call.dst is not None or not layer.share_weights:
        right = _per_head(layer, layer.fc_dst(h_dst))
    tensors = [left, _destinations(right, call), layer.attn]
    return _finished(layer, call, forms.GATV2, tensors, _destinations(h_dst, call), None)


def _dot_gat(layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    call = None if get_attention else _call(layer, graph, feat)
    if call is None:
        return None
    if call.dst is None:
        src = _per_head(layer, layer.fc(call.src))
        dst = _destinations(src, call)
    elif len(graph._node_frames) == 2:  # else DGL stores both under one name, and uses the second
        src, dst = (
            _per_head(layer, layer.fc_src(call.src)),
            _per_head(layer, layer.fc_dst(call.dst)),
        )
    else:
        return None
    return _attend(call, forms.DOT_GAT, [src, dst], None, layer._out_feats**-0.5)


def _seam(kind: Any, whole: Callable[..., Any]) -> Shortcut:
    def forward(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        is_own = original.__globals__.get("edge_softmax") is _EDGE_SOFTMAX
        # Each read of a parametrised vector runs code, which may draw numbers or keep state.
        is_served = is_own and "parametrizations" not in layer._modules
        out = whole(layer, *args, **kwargs) if is_served else None
        return degrees.unchecked_forward(original, layer, *args, **kwargs) if out is None else out

    return Shortcut(kind, "forward", forward, traceable=True)


SEAMS = [
    _seam(conv.GATConv, _gat),
    _seam(conv.GATv2Conv, _gatv2),
    _seam(conv.DotGatConv, _dot_gat),
    _seam(conv.EdgeGATConv, _edge_gat),
]
