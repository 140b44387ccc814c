"""``GATConv``, ``GATv2Conv`` and ``TransformerConv``, when nobody asks for the weights.

Eager calls are served on a GPU, and ``GATConv``'s with edge features on the CPU too.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_geometric.utils import loop

from adaptive_gnn.capture.eligibility import features_obstacle
from adaptive_gnn.device import devices, mode
from adaptive_gnn.ir import attention as forms
from adaptive_gnn.ir.reducers import BY_ALIAS, SUM, Reducer
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers import attention, edge_features
from adaptive_gnn.layers.attention import Heads, Sides
from adaptive_gnn.layers.linear import product
from adaptive_gnn.ops.conventions import has_our_leaky_relu
from adaptive_gnn.ops.edges import AnyEdges, Edges
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.layers import inputs
from adaptive_gnn_pyg.layers.simple import has_our_ties
from adaptive_gnn_pyg.layers.unobserved import scores_as_stock


def heads_of(layer: Any, *slope: float) -> Heads:
    dropout = layer.dropout if layer.training else 0.0
    join = "concat" if layer.concat else "mean"
    return Heads(layer.heads, layer.out_channels, join, dropout, slope)


def _sides(layer: Any, reduce: Reducer, x: Any, edge_index: Any, attr: Any, size: Any) -> Any:
    if reduce is not SUM or not scores_as_stock(layer):
        return None
    sides = inputs.sides_of(layer, x, edge_index, size)
    if sides is None or attr is None:
        return sides
    is_features = not features_obstacle(attr, edge_index) and attr.dim() in (1, 2)
    return sides if is_features and attr.shape[0] == edge_index.shape[1] else None


def _edges(
    layer: Any, sides: inputs.Sides, edge_index: Tensor, adds_loops: bool, spares_more: bool = False
) -> AnyEdges | None:
    """The given ones. On the CPU the general operators are as good, unless we spare more."""
    if mode.is_compiling():  # replacing self loops would end the compiled graph
        width = layer.heads * layer.out_channels
        is_served = adds_loops or policy.serves_whole(sides.src, edge_index.shape[1], width)
    else:
        is_served = (spares_more or not devices.is_on_host(edge_index)) and policy.serves_whole(
            sides.src, edge_index.shape[1], sides.src.shape[1]
        )
    edges = (
        inputs.edges_of(layer, edge_index, sides.src.shape[0], sides.num_dst) if is_served else None
    )
    if isinstance(edges, Edges) and edges.given.is_refillable and adds_loops:
        # Stock code draws a number for each edge that it keeps, which only the ids can tell.
        return None if layer.training and layer.dropout > 0 else edges
    return edges


def has_usable_vectors(layer: Any, edge_index: Tensor, vectors: list[Any]) -> bool:
    for vector in vectors:
        if features_obstacle(vector, edge_index) or vector.dim() != 3:
            return False
        if tuple(vector.shape) != (1, layer.heads, layer.out_channels):
            return False
    return isinstance(layer.negative_slope, (int, float)) and has_our_leaky_relu(edge_index.device)


def _can_fill(layer: Any, sides: inputs.Sides, edge_index: Tensor) -> bool:
    fill = layer.fill_value
    if not (layer.add_self_loops and isinstance(fill, str)):
        return True
    is_reducer = fill != "prod" and fill in BY_ALIAS and has_our_ties(BY_ALIAS[fill], edge_index)
    # Stock code raises for an edge into a node that gets no loop, where it can see the ids.
    return is_reducer and (mode.is_compiling() or sides.num_dst <= sides.src.shape[0])


def _attr_and_fill(
    layer: Any, edges: AnyEdges, edge_index: Tensor, attr: Tensor
) -> tuple[Any, Any]:
    matrix, fill = attr.view(-1, 1) if attr.dim() == 1 else attr, layer.fill_value
    if not layer.add_self_loops:
        return matrix, None
    if isinstance(fill, str):
        return matrix, BY_ALIAS[fill]
    count = min(edges.rows("u"), edges.rows("v"))
    return matrix, loop.compute_loop_attr(edge_index, attr, count, False, fill).view(count, -1)


def _addends(layer: Any, x_dst: Tensor | None) -> tuple[Any, Any]:
    """What a GAT adds inside the kernel, and what afterwards."""
    if x_dst is None or getattr(layer, "res", None) is None:
        return layer.bias, None
    return product(layer.res, x_dst), layer.bias


def gat(
    layer: Any,
    reduce: Reducer,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    size: Any = None,
    return_attention_weights: Any = None,
) -> Any:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, size)
    if sides is None or return_attention_weights is not None:
        return None
    has_edges = edge_attr is not None and layer.lin_edge is not None
    vectors = [layer.att_src, layer.att_dst, *([layer.att_edge] if has_edges else [])]
    if not has_usable_vectors(layer, edge_index, vectors):
        return None
    if edge_attr is not None and not _can_fill(layer, sides, edge_index):
        return None
    folds = has_edges and sides.src.dtype == edge_attr.dtype and may_reorder(edge_attr, vectors[2])
    edges = _edges(layer, sides, edge_index, layer.add_self_loops, folds)
    if edges is None:
        return None
    heads, (addend, bias) = heads_of(layer, layer.negative_slope), _addends(layer, sides.dst)

    def on_edges() -> list[Tensor]:
        if not has_edges:
            return []
        given = _attr_and_fill(layer, edges, edge_index, edge_attr)
        return [edge_features.scores(edges, heads, layer.lin_edge, vectors[2], *given)]

    if layer.lin is None:
        ends = Sides(sides.src, layer.lin_src, sides.dst, layer.lin_dst)
    else:
        ends = Sides(sides.src, layer.lin, None if isinstance(x, Tensor) else sides.dst, layer.lin)
    form = forms.GAT_WITH_EDGES if has_edges else forms.GAT
    walked = edges.looped() if layer.add_self_loops else edges
    both = (vectors[0], None if sides.dst is None else vectors[1])
    out = attention.gat(walked, heads, form, ends, both, on_edges, addend)
    return out if out is None or bias is None else out + bias


def gatv2(
    layer: Any,
    reduce: Reducer,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Any:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None)
    if sides is None or sides.dst is None or return_attention_weights is not None:
        return None
    if edge_attr is not None and (
        layer.lin_edge is None or not _can_fill(layer, sides, edge_index)
    ):
        return None
    if not has_usable_vectors(layer, edge_index, [layer.att]):
        return None
    edges = _edges(layer, sides, edge_index, layer.add_self_loops)
    if edges is None:
        return None
    heads, (addend, bias) = heads_of(layer, layer.negative_slope), _addends(layer, sides.dst)

    def on_edges() -> list[Tensor]:
        if edge_attr is None:
            return []
        given = _attr_and_fill(layer, edges, edge_index, edge_attr)
        return [edge_features.projected(edges, heads, layer.lin_edge, *given)]

    if isinstance(x, Tensor):
        ends = Sides(x, layer.lin_l, None, None if layer.share_weights else layer.lin_r)
    else:
        ends = Sides(sides.src, layer.lin_l, sides.dst, layer.lin_r)
    walked = edges.looped() if layer.add_self_loops else edges
    out = attention.gatv2(walked, heads, ends, layer.att, on_edges, addend)
    return out if out is None or bias is None else out + bias


def transformer(
    layer: Any,
    reduce: Reducer,
    x: Any,
    edge_index: Any,
    edge_attr: Any = None,
    return_attention_weights: Any = None,
) -> Any:
    sides = _sides(layer, reduce, x, edge_index, edge_attr, None)
    if sides is None or sides.dst is None or return_attention_weights is not None:
        return None
    if (edge_attr is None) != (layer.lin_edge is None) or (
        edge_attr is not None and edge_attr.dim() != 2
    ):
        return None
    edges, heads = _edges(layer, sides, edge_index, False), heads_of(layer)
    if edges is None:
        return None

    def on_edges() -> list[Tensor]:
        return [] if edge_attr is None else [heads.split(product(layer.lin_edge, edge_attr))]

    is_gated = layer.root_weight and layer.lin_beta is not None
    skip = layer.lin_skip if layer.root_weight and not is_gated else None
    modules = [layer.lin_query, layer.lin_key, layer.lin_value]
    widths = layer.in_channels
    is_lazy = (widths if isinstance(widths, int) else widths[1]) <= 0
    out = attention.transformer(
        edges, heads, sides.src, sides.dst, modules, skip, is_lazy, on_edges
    )
    if out is None or not is_gated:
        return out
    return attention.gated(layer.lin_beta, out, product(layer.lin_skip, sides.dst))
