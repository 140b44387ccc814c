"""DGL's attention layers on a GPU, when nobody asks for the weights.

Anything unusual or wrong takes the layer's own code, and gets its errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from dgl.nn.pytorch import conv
from torch import Tensor, nn

from adaptive_gnn.capture.module_hooks import has_module_hooks
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device import devices
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES
from adaptive_gnn.ops.attention import attend, draw_keep, project, separate
from adaptive_gnn.ops.attention import description as forms
from adaptive_gnn.ops.attention.packed import packed, side_by_side
from adaptive_gnn.ops.attention.running import Operands
from adaptive_gnn.ops.attention.scored import can_score, scored
from adaptive_gnn.ops.columns import linear
from adaptive_gnn_dgl import bypass, core, degrees, operands
from adaptive_gnn_dgl.relations import Relation, relation_of
from adaptive_gnn_dgl.replacing import module

_EDGE_SOFTMAX = module("ops.edge_softmax").edge_softmax
_NEW_EDGES = 2**17
"""From here on, the kernels repay sorting a graph that is seen once."""
_SKIPPED = ("update_all", "apply_edges", "in_degrees")
_LINEAR_FORWARD = nn.Linear.forward


class _Call(NamedTuple):
    relation: Relation
    src: Tensor
    dst: Tensor | None
    """None where the destinations are the first sources."""
    slope: tuple[float, ...] = ()
    dropout: float = 0.0


def _is_dense(x: Any, dims: int, relation: Relation, side: str) -> bool:
    return (
        type(x) in PLAIN_TYPES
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
    is_cast = devices.is_under_autocast(call.src)
    for vector in vectors:
        if (vector.shape, vector.device) != traits or not (
            is_cast or vector.dtype is call.src.dtype
        ):
            return None
    return _Call(*call[:3], (leaky.negative_slope,), drop.p if drop.training else 0.0)


def _affine(child: Any) -> tuple[Tensor, Tensor | None] | None:
    """The weight and bias of a plain linear module."""
    if not _is_unobserved(child, nn.Linear) or nn.Linear.forward is not _LINEAR_FORWARD:
        return None
    weight, bias = child.weight, child.bias
    for tensor in (weight,) if bias is None else (weight, bias):
        if type(tensor) not in PLAIN_TYPES or tensor.layout is not torch.strided:
            return None
    return (weight, bias) if bias is None or bias.shape == weight.shape[:1] else None


def _product(child: Any, x: Tensor) -> Any:
    affine = _affine(child)
    return child(x) if affine is None else linear(x, *affine)


def _per_head(layer: Any, x: Tensor) -> Tensor:
    return x.view(x.shape[0], layer._num_heads, layer._out_feats)


def _destinations(x: Tensor, call: _Call) -> Tensor:
    count = call.relation.rows["v"]
    return x if count == x.shape[0] else x[:count]


def _separate(call: _Call, form: forms.Form, tensors: list[Tensor]) -> Operands | None:
    if not form.fits(tensors, call.relation.graph):
        return None
    return separate([operands.autocast(tensors[0]), *tensors[1:]])


def _attend(
    call: _Call, form: forms.Form, given: Operands, bias: Tensor | None, scale: float = 1.0
) -> Tensor:
    graph, dtype = call.relation.graph, given.tensors[0].dtype
    op = forms.shaped(form, given.traits, dtype, scale, call.dropout, False, given.packing)
    keep = draw_keep(graph.num_edges, op.heads, call.dropout, op.dtype, graph.device)
    return attend(op, graph, given, call.slope, keep, bias, takes_none_as_zeros=True)


def _finished(
    layer: Any, call: _Call, form: forms.Form, given: Operands | None, h_dst: Tensor, bias: Any
) -> Any:
    if given is None:
        return None
    residual, out = layer.res_fc, _attend(call, form, given, bias)
    if residual is not None:
        out = out + _product(residual, h_dst).view(h_dst.shape[0], -1, layer._out_feats)
    return layer.activation(out) if layer.activation else out


def _gat_operands(
    layer: Any, call: _Call, form: forms.Form, on_edges: Callable[[], list[Tensor]]
) -> tuple[Operands | None, Tensor]:
    """With the destinations' features after dropout."""
    h_src, vectors = layer.feat_drop(call.src), (layer.attn_l, layer.attn_r)
    if call.dst is not None:
        h_dst, (fc_src, fc_dst) = layer.feat_drop(call.dst), _projections(layer)
        values = _per_head(layer, _product(fc_src, h_src))
        own = _per_head(layer, _product(fc_dst, h_dst))
        tensors = [*project(values, vectors[0]), project(own, vectors[1])[1]]
        return _separate(call, form, tensors + on_edges()), h_dst
    values, graph = _product(layer.fc, h_src), call.relation.graph
    if can_score(values, graph, vectors) and not devices.is_under_autocast(values):
        others = on_edges()
        return scored(values, vectors, others) if form.fits(others, graph) else None, h_src
    values, of_src, of_dst = project(_per_head(layer, values), *vectors)
    tensors = [values, of_src, _destinations(of_dst, call), *on_edges()]
    return _separate(call, form, tensors), _destinations(h_src, call)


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

    def on_edges() -> list[Tensor]:
        if edge_weight is None:
            return []
        return [edge_weight[:, None, None].repeat(1, layer._num_heads, 1)]

    form = forms.GAT if edge_weight is None else forms.GAT_WEIGHTED
    given, h_dst = _gat_operands(layer, call, form, on_edges)
    bias = layer.bias if layer.has_explicit_bias else None
    return _finished(layer, call, form, given, h_dst, bias)


def _edge_gat(layer: Any, graph: Any, feat: Any, edge_feat: Any, get_attention: Any = False) -> Any:
    vectors = (layer.attn_l, layer.attn_r, layer.attn_edge)
    call = None if get_attention else _gat_call(layer, graph, feat, *vectors)
    if call is None or not _is_dense(edge_feat, 2, call.relation, "e"):
        return None

    def on_edges() -> list[Tensor]:
        edges = _per_head(layer, _product(layer.fc_edge, edge_feat))
        return [*reversed(project(edges, layer.attn_edge))]

    given, h_dst = _gat_operands(layer, call, forms.EDGE_GAT, on_edges)
    return _finished(layer, call, forms.EDGE_GAT, given, h_dst, layer.bias)


def _packed_gatv2(layer: Any, call: _Call, h: Tensor) -> Operands | None:
    graph, shape = call.relation.graph, (layer._num_heads, layer._out_feats)
    if (
        call.dst is not None
        or layer.share_weights
        or graph.num_src != graph.num_dst
        or devices.is_under_autocast(h)
    ):
        return None
    left, right = _affine(layer.fc_src), _affine(layer.fc_dst)
    if left is None or right is None or not forms.GATV2.fits([layer.attn], graph):
        return None
    matrix = side_by_side(h, shape, [left, right])
    return None if matrix is None else packed(matrix, shape, 2, [layer.attn])


def _gatv2(layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    call = None if get_attention else _gat_call(layer, graph, feat, layer.attn)
    if call is None:
        return None
    h_src = layer.feat_drop(call.src)
    h_dst = h_src if call.dst is None else layer.feat_drop(call.dst)
    if (given := _packed_gatv2(layer, call, h_src)) is None:
        left = right = _per_head(layer, _product(layer.fc_src, h_src))
        if call.dst is not None or not layer.share_weights:
            right = _per_head(layer, _product(layer.fc_dst, h_dst))
        given = _separate(call, forms.GATV2, [left, _destinations(right, call), layer.attn])
    return _finished(layer, call, forms.GATV2, given, _destinations(h_dst, call), None)


def _dot_gat(layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    call = None if get_attention else _call(layer, graph, feat)
    if call is None:
        return None
    if call.dst is None:
        src = _per_head(layer, _product(layer.fc, call.src))
        dst = _destinations(src, call)
    elif len(graph._node_frames) == 2:  # else DGL stores both under one name, and uses the second
        src, dst = (
            _per_head(layer, _product(layer.fc_src, call.src)),
            _per_head(layer, _product(layer.fc_dst, call.dst)),
        )
    else:
        return None
    given, scale = _separate(call, forms.DOT_GAT, [src, dst]), layer._out_feats**-0.5
    return None if given is None else _attend(call, forms.DOT_GAT, given, None, scale)


def _seam(kind: Any, whole: Callable[..., Any]) -> Seam:
    def forward(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
        is_own = original.__globals__.get("edge_softmax") is _EDGE_SOFTMAX
        # Each read of a parametrised vector runs code, which may draw numbers or keep state.
        is_served = is_own and "parametrizations" not in layer._modules
        out = whole(layer, *args, **kwargs) if is_served else None
        return degrees.unchecked_forward(original, layer, *args, **kwargs) if out is None else out

    return Seam(kind, "forward", forward)


SEAMS = [
    _seam(conv.GATConv, _gat),
    _seam(conv.GATv2Conv, _gatv2),
    _seam(conv.DotGatConv, _dot_gat),
    _seam(conv.EdgeGATConv, _edge_gat),
]
