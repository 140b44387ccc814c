"""DGL's attention layers on a GPU, when nobody asks for the weights.

Anything unusual or wrong takes the layer's own code, and gets its errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from dgl.nn.pytorch import conv
from torch import Tensor, nn

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.ownership import has_module_hooks, runs_own
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device import devices, mode
from adaptive_gnn.ir import attention as forms
from adaptive_gnn.layers import attention
from adaptive_gnn.layers.attention import Heads, OnEdges, Sides
from adaptive_gnn.layers.linear import product
from adaptive_gnn.ops.attention import project
from adaptive_gnn.ops.conventions import has_our_leaky_relu
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import bypass, core, degrees
from adaptive_gnn_dgl.operands import is_dense
from adaptive_gnn_dgl.relations import Relation, relation_of
from adaptive_gnn_dgl.replacing import module

_EDGE_SOFTMAX = module("ops.edge_softmax").edge_softmax
_SKIPPED = (core.UPDATE_ALL, core.APPLY_EDGES, degrees.IN_DEGREES)


class _Call(NamedTuple):
    relation: Relation
    heads: Heads
    src: Tensor
    dst: Tensor | None
    """None where the destinations are the first sources."""


def _has_rows(x: Any, dims: int, relation: Relation, side: str) -> bool:
    is_shaped = isinstance(x, Tensor) and x.dim() == dims
    return is_shaped and is_dense(x, (relation.rows[side], *x.shape[1:]), relation.device)


def _call(layer: Any, g: Any, feat: Any, dropout: float = 0.0, *slope: float) -> _Call | None:
    frames = core.frames_of(g)
    if not frames or (relation := relation_of(g._graph)).device.type != devices.KERNEL_DEVICE:
        return None
    if type(feat) is tuple and len(feat) == 2 and _has_rows(feat[1], 2, relation, "v"):
        src, dst = feat
    elif frames[0] is frames[1] or (g.is_block and relation.rows["v"] <= relation.rows["u"]):
        src, dst = feat, None
    else:
        return None
    is_plain = (
        _has_rows(src, 2, relation, "u")
        and relation.rows["e"] > 0
        and core.calls_ours(g, _SKIPPED)
        and not device_obstacle(relation.device)
        and not (
            policy.is_small_for_dgl(relation.rows["e"], "other") and bypass.takes(relation, src)
        )
        and (relation.is_converted or not mode.is_capturing(relation.device_index))
        and (layer._allow_zero_in_degree or degrees.reaches_every_node(g))
    )
    heads = Heads(layer._num_heads, layer._out_feats, "none", dropout, slope, True)
    return _Call(relation, heads, src, dst) if is_plain else None


def _gat_call(layer: Any, g: Any, feat: Any, *vectors: Any) -> _Call | None:
    leaky, drop = layer.leaky_relu, layer.attn_drop
    for child, kind in ((leaky, nn.LeakyReLU), (drop, nn.Dropout)):
        if not runs_own(child, kind, "forward") or has_module_hooks(child):
            return None
    if drop.inplace or not 0 <= drop.p <= 1:
        return None
    call = _call(layer, g, feat, drop.p if drop.training else 0.0, leaky.negative_slope)
    if call is None or not has_our_leaky_relu(call.src.device):
        return None
    shape, is_cast = (1, *call.heads[:2]), devices.is_under_autocast(call.src)
    for vector in vectors:
        if not is_dense(vector, shape, call.src.device):
            return None
        if not (is_cast or vector.dtype is call.src.dtype):
            return None
    return call


def _dropped(layer: Any, call: _Call, of_src: Any, of_dst: Any) -> Sides:
    src = layer.feat_drop(call.src)
    return Sides(src, of_src, None if call.dst is None else layer.feat_drop(call.dst), of_dst)


def _finished(layer: Any, call: _Call, sides: Sides, out: Tensor | None) -> Any:
    if out is None:
        return None
    if layer.res_fc is not None:
        own = (
            attention.destinations(sides.src, call.relation.edges)
            if sides.dst is None
            else sides.dst
        )
        out = out + product(layer.res_fc, own).view(own.shape[0], -1, layer._out_feats)
    return layer.activation(out) if layer.activation else out


def _any_gat(layer: Any, call: _Call, form: forms.Form, on_edges: OnEdges, bias: Any) -> Any:
    has_two = call.dst is not None and "fc_src" in layer._modules
    sides = _dropped(layer, call, *((layer.fc_src, layer.fc_dst) if has_two else [layer.fc] * 2))
    vectors = (layer.attn_l, layer.attn_r)
    out = attention.gat(call.relation.edges, call.heads, form, sides, vectors, on_edges, bias)
    return _finished(layer, call, sides, out)


def _gat(
    layer: Any, graph: Any, feat: Any, edge_weight: Any = None, get_attention: Any = False
) -> Any:
    call = None if get_attention else _gat_call(layer, graph, feat, layer.attn_l, layer.attn_r)
    if call is None:
        return None
    bias = layer.bias if layer.has_explicit_bias else None
    if edge_weight is None:
        return _any_gat(layer, call, forms.GAT, list, bias)
    if not _has_rows(edge_weight, 1, call.relation, "e") or edge_weight.dtype != layer.attn_l.dtype:
        return None

    def on_edges() -> list[Tensor]:
        return [edge_weight[:, None, None].repeat(1, layer._num_heads, 1)]

    return _any_gat(layer, call, forms.GAT_WEIGHTED, on_edges, bias)


def _edge_gat(layer: Any, graph: Any, feat: Any, edge_feat: Any, get_attention: Any = False) -> Any:
    vectors = (layer.attn_l, layer.attn_r, layer.attn_edge)
    call = None if get_attention else _gat_call(layer, graph, feat, *vectors)
    if call is None or not _has_rows(edge_feat, 2, call.relation, "e"):
        return None

    def on_edges() -> list[Tensor]:
        values = call.heads.split(product(layer.fc_edge, edge_feat))
        return [*reversed(project(values, layer.attn_edge))]

    return _any_gat(layer, call, forms.EDGE_GAT, on_edges, layer.bias)


def _gatv2(layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    call = None if get_attention else _gat_call(layer, graph, feat, layer.attn)
    if call is None:
        return None
    is_shared = call.dst is None and layer.share_weights
    sides = _dropped(layer, call, layer.fc_src, None if is_shared else layer.fc_dst)
    out = attention.gatv2(call.relation.edges, call.heads, sides, layer.attn, list, None)
    return _finished(layer, call, sides, out)


def _dot_gat(layer: Any, graph: Any, feat: Any, get_attention: Any = False) -> Any:
    call = None if get_attention else _call(layer, graph, feat)
    # With one kind of node, DGL stores both sides under one name, and uses the second.
    if call is None or (call.dst is not None and len(graph._node_frames) != 2):
        return None
    maps = (layer.fc, None) if call.dst is None else (layer.fc_src, layer.fc_dst)
    sides = Sides(call.src, maps[0], call.dst, maps[1])
    return attention.dot_gat(call.relation.edges, call.heads, sides)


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
