"""``GCNConv``, ``SAGEConv``, ``GraphConv``, ``GINConv`` and ``GINEConv``."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.nn.conv import gcn_conv

from adaptive_gnn.capture.ownership import home
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import NORMALISED, NORMALISED_WITH_LOOPS, SUM, Reducer
from adaptive_gnn.layers import gcn as gcn_layer
from adaptive_gnn.layers import gin as gin_layer
from adaptive_gnn.layers import sage as sage_layer
from adaptive_gnn.layers.linear import affine_of, product
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import repays_caching
from adaptive_gnn_pyg.layers import inputs
from adaptive_gnn_pyg.stock import ties_of


def has_our_ties(reduce: Reducer, edge_index: Tensor) -> bool:
    return ties_of(reduce, edge_index) in ("none", "share")


def _cached_edges(layer: Any, x: Tensor, edge_index: Tensor, weight: Any) -> tuple[Any, Any]:
    """The layer keeps them where its own code would, and that code may read them too."""
    if layer._cached_edge_index is None:
        options = (x.shape[0], layer.improved, layer.add_self_loops, layer.flow, x.dtype)
        layer._cached_edge_index = gcn_conv.gcn_norm(edge_index, weight, *options)
    return layer._cached_edge_index[0], layer._cached_edge_index[1]


def gcn(layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
    if reduce is not SUM or not (
        inputs.is_edge_index(edge_index) and inputs.is_matrix(x, edge_index)
    ):
        return None
    lin, bias, count = layer._modules.get("lin"), layer.bias, x.shape[0]
    affine, is_compiling = affine_of(lin, x), mode.is_compiling()
    if affine is None or affine[1] is not None or affine[0].device != x.device:
        if not is_compiling:
            return None
        affine = None
    width = layer.out_channels if affine is None else affine[0].shape[0]
    # Replacing self loops reads the ids, which also ends a compiled graph.
    stock_waits = is_compiling and layer.normalize and layer.add_self_loops and not layer.cached
    if not (stock_waits or policy.serves_whole(x, edge_index.shape[1], width)):
        return None
    if not inputs.is_none_or_vector(bias, width, edge_index):
        return None
    is_cached = layer.normalize and (layer.cached or layer._cached_edge_index is not None)
    normalises = layer.normalize and not is_cached
    if layer.normalize and home(gcn_conv.gcn_norm) != gcn_conv.__name__:
        return None
    if is_cached:
        edge_index, edge_weight = _cached_edges(layer, x, edge_index, edge_weight)
        if not (inputs.is_edge_index(edge_index) and edge_index.device == x.device):
            return None
    elif (
        normalises and edge_weight is not None and not (is_compiling or repays_caching(edge_index))
    ):
        return None
    if not inputs.is_none_or_vector(edge_weight, edge_index.shape[1], edge_index):
        return None
    edges = inputs.edges_of(layer, edge_index, count, count)
    if edges is None:
        return None
    if normalises and edge_weight is None:  # `improved` then has no effect in PyG
        reduce = NORMALISED_WITH_LOOPS if layer.add_self_loops else NORMALISED
    elif normalises:
        loops = (2.0 if layer.improved else 1.0) if layer.add_self_loops else None
        edges, edge_weight = gcn_layer.normalised(edges, edge_weight, loops)
    if affine is None:
        return gcn_layer.propagated(edges, reduce, lin(x), edge_weight, bias, x.dtype)
    return gcn_layer.gcn(edges, reduce, x, affine[0], bias, edge_weight)


def sage(layer: Any, reduce: Reducer, x: Any, edge_index: Any, size: Any = None) -> Any:
    if layer.project and layer.flow != "source_to_target":
        return None  # PyG's two versions of `propagate` gather from different sides of the pair
    sides, children = inputs.sides_of(layer, x, edge_index, size), layer._modules
    if sides is None or not has_our_ties(reduce, edge_index):
        return None
    if "lin_l" not in children or (layer.root_weight and "lin_r" not in children):
        return None
    edges, x_src = inputs.cheapest_edges(layer, sides, edge_index), sides.src
    if edges is None or (layer.project and affine_of(children.get("lin"), x_src) is None):
        return None
    x_src = product(children["lin"], x_src).relu() if layer.project else x_src
    root = (sides.dst, children["lin_r"]) if layer.root_weight else (None, None)
    out = sage_layer.sage(edges, reduce, x_src, None, children["lin_l"], *root)
    return normalize(out, p=2.0, dim=-1) if layer.normalize else out


def graph_conv(
    layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_weight: Any = None, size: Any = None
) -> Any:
    sides = inputs.sides_of(layer, x, edge_index, size)
    if sides is None or not inputs.is_none_or_vector(edge_weight, edge_index.shape[1], edge_index):
        return None
    if not (has_our_ties(reduce, edge_index) if edge_weight is None else reduce.is_linear):
        return None
    edges, root = inputs.cheapest_edges(layer, sides, edge_index), (sides.dst, layer.lin_root)
    if edges is None:
        return None
    return sage_layer.sage(edges, reduce, sides.src, edge_weight, layer.lin_rel, *root)


def gin(layer: Any, reduce: Reducer, x: Any, edge_index: Any, size: Any = None) -> Any:
    sides, eps = inputs.sides_of(layer, x, edge_index, size), layer.eps
    if sides is None or eps is None or not inputs.is_none_or_vector(eps, 1, edge_index):
        return None
    edges = (
        inputs.cheapest_edges(layer, sides, edge_index)
        if has_our_ties(reduce, edge_index)
        else None
    )
    if edges is None:
        return None
    return gin_layer.gin(edges, reduce, sides.src, sides.dst, eps, layer.initial_eps, layer.nn)


def gine(
    layer: Any, reduce: Reducer, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None
) -> Any:
    """Only where the graph stays unprepared. Elsewhere its lazy message is fused."""
    sides, eps, lin = inputs.sides_of(layer, x, edge_index, size), layer.eps, layer.lin
    if sides is None or eps is None or not inputs.is_none_or_vector(eps, 1, edge_index):
        return None
    if not (inputs.is_matrix(edge_attr, edge_index) and has_our_ties(reduce, edge_index)):
        return None
    edges = inputs.unprepared(layer, sides, edge_index, has_kernel=False)
    if edges is None:
        return None
    affine = None if lin is None else affine_of(lin, edge_attr)
    if lin is not None and affine is None:
        return None
    width = edge_attr.shape[1] if affine is None else affine[0].shape[0]
    if edge_attr.shape[0] != edge_index.shape[1] or width != sides.src.shape[1]:
        return None
    per_edge = edge_attr if affine is None else linear(edge_attr, *affine)
    return gin_layer.gine(edges, reduce, sides.src, sides.dst, per_edge, eps, layer.nn)
