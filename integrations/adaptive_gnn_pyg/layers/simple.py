"""``GCNConv``, ``SAGEConv``, ``GraphConv`` and ``GINConv``.

Each function gives the layer's result, or None, having changed nothing that the layer's own
``forward`` would not.
"""

from __future__ import annotations

from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch.nn.functional import normalize
from torch_geometric.nn.conv import gcn_conv

from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ops import convolution
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.columns import linear
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn_pyg import bypass
from adaptive_gnn_pyg.layers import inputs, silent
from adaptive_gnn_pyg.layers.ordering import projects_first, projects_together
from adaptive_gnn_pyg.layers.products import product
from adaptive_gnn_pyg.layers.unobserved import affine_of, home, is_plain
from adaptive_gnn_pyg.layers.unprepared import Unprepared, convolve

_LINEAR = ("sum", "mean")


def is_served(reduce: str, edge_index: Any) -> bool:
    """Where PyG would call torch-scatter, one edge gets the whole gradient of a maximum."""
    return reduce in _LINEAR or (
        isinstance(edge_index, Tensor)
        and not (torch_geometric.typing.WITH_TORCH_SCATTER and edge_index.is_cuda)
        and shares_ties(edge_index.device)
    )


def for_saving(x: Tensor, needed: bool) -> Tensor:
    """Stock backward reads gathered copies, so callers may edit their features in between."""
    return x.clone() if needed and torch.is_grad_enabled() else x


def _normalised(layer: Any, x: Tensor, edge_index: Tensor, weight: Any) -> tuple[Any, Any]:
    """Edges and weights as the layer's own code has them, for when those are given or kept."""
    if layer._cached_edge_index is not None:
        return layer._cached_edge_index[0], layer._cached_edge_index[1]
    options = (x.shape[0], layer.improved, layer.add_self_loops, layer.flow, x.dtype)
    edge_index, weight = gcn_conv.gcn_norm(edge_index, weight, *options)
    if layer.cached:
        layer._cached_edge_index = (edge_index, weight)
    return edge_index, weight


def gcn(layer: Any, reduce: str, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor | None:
    if reduce != "sum" or not (
        inputs.is_edge_index(edge_index) and inputs.is_matrix(x, edge_index)
    ):
        return None
    affine, bias = affine_of(layer._modules.get("lin"), x), layer.bias
    if affine is None or affine[1] is not None or affine[0].device != x.device:
        return None
    matrix, kind, count = affine[0], "sum", x.shape[0]
    width = matrix.shape[0]
    stock_waits = x.is_cuda and layer.add_self_loops and not layer.cached
    if not (stock_waits or inputs.repays(x, edge_index, width)):
        return None
    if not inputs.is_vector(bias, width, edge_index):
        return None
    if layer.normalize:
        if home(gcn_conv.gcn_norm) != gcn_conv.__name__:
            return None
        is_kept = layer.cached or layer._cached_edge_index is not None
        if edge_weight is None and not is_kept:  # `improved` then has no effect in PyG
            kind = "normalised with loops" if layer.add_self_loops else "normalised"
        elif is_kept or bypass.repays_caching(edge_index):
            edge_index, edge_weight = _normalised(layer, x, edge_index, edge_weight)
            if not (inputs.is_edge_index(edge_index) and edge_index.device == x.device):
                return None
        else:
            return None
    if not inputs.is_vector(edge_weight, edge_index.shape[1], edge_index):
        return None
    graph = inputs.graph_of(layer, edge_index, count, count)
    if graph is None:
        return None
    is_uniform = edge_weight is None and (bias is None or bias.dtype is x.dtype)
    # A NaN in the gradient of an empty row never reaches the matrix in stock's order.
    is_safe = kind == "normalised with loops" or not wants_gradient((matrix,))
    if is_uniform and is_safe and not projects_first(graph.graph, x, matrix, in_stock=True):
        return linear(convolve(graph, kind, x), matrix, bias)
    dtype = None if kind == "sum" else x.dtype
    projected = linear(x, matrix)
    return graph.run(convolution.convolve, kind, projected, edge_weight, None, None, bias, dtype)


def _projected_with_root(
    graph: Graph,
    reduce: str,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    root_matrix: Tensor,
) -> Tensor | None:
    """None if that order would bring a NaN into the matrix's gradient that stock's keeps out."""
    is_harmless = silent.start_check(graph, x) if wants_gradient((matrix,)) else None
    is_uniform = root_matrix.dtype is x.dtype and (
        bias is None or (bias.dtype is x.dtype and bias.device == x.device)
    )
    if is_uniform and projects_together(matrix):
        projected, root = linear(x, torch.cat([matrix, root_matrix])).chunk(2, 1)
        out = convolution.convolve(graph, reduce, projected, root=root, bias=bias)
    else:
        root = linear(x, root_matrix, bias)
        out = convolution.convolve(graph, reduce, linear(x, matrix), root=root)
    return out if is_harmless is None or is_harmless() else None


def _with_root(
    graph: Presumed | Unprepared,
    reduce: str,
    x: Tensor,
    weight: Any,
    lin: Any,
    x_root: Any,
    lin_root: Any,
) -> Tensor:
    """``lin(reduce(weight * x)) + lin_root(x_root)``

    To project first is to save all of ``x``, and to let every row of it, NaN or not, reach the
    matrix's gradient. So that is done only where stock code does both for the root's matrix.
    """
    near = affine_of(lin, x)
    own = near and x_root is not None and affine_of(lin_root, x_root)
    is_prepared = isinstance(graph, Presumed)
    is_learnt = weight is not None and weight.requires_grad
    reads_x = is_prepared and (is_learnt or (reduce not in _LINEAR and x.requires_grad))
    if not (near and own) or own[1] is not None or own[0].shape[0] != near[0].shape[0]:
        out: Tensor = lin(convolve(graph, reduce, for_saving(x, reads_x), weight))
        return out if x_root is None else out + lin_root(x_root)

    (matrix, bias), root_matrix = near, own[0]
    is_saved_anyway = x is x_root and root_matrix.requires_grad
    if (
        isinstance(graph, Presumed)
        and reduce in _LINEAR
        and x is x_root
        and (is_saved_anyway or not wants_gradient((matrix,)))
        and weight is None  # signed weights may take differences, which TF32 would round away first
        and projects_first(graph.graph, x, matrix, False, silent.CALLS * wants_gradient((matrix,)))
    ):
        projected = graph.run(_projected_with_root, reduce, x, matrix, bias, root_matrix)
        if projected is not None:
            return projected
    if isinstance(graph, Presumed) and is_saved_anyway and weight is None:
        summed, x_root = graph.run(convolution.fork, reduce, x)
    else:
        summed = convolve(graph, reduce, for_saving(x, reads_x and not is_saved_anyway), weight)
    out = linear(summed, matrix, bias)
    if out.dtype is x_root.dtype is root_matrix.dtype:  # autocast does not reach in-place calls
        return out.addmm_(x_root, root_matrix.t())
    return out + linear(x_root, root_matrix)


def sage(layer: Any, reduce: str, x: Any, edge_index: Any, size: Any = None) -> Tensor | None:
    if layer.project and layer.flow != "source_to_target":
        return None  # PyG's two versions of `propagate` gather from different sides of the pair
    sides = is_served(reduce, edge_index) and inputs.cheapest_bipartite(layer, x, edge_index, size)
    if not sides:
        return None
    (graph, x_src, x_dst), children = sides, layer._modules
    if "lin_l" not in children or (layer.root_weight and "lin_r" not in children):
        return None
    if layer.project:
        if (projection := affine_of(children.get("lin"), x_src)) is None:
            return None
        x_src = linear(x_src, *projection).relu()
    x_root = x_dst if layer.root_weight else None
    out = _with_root(graph, reduce, x_src, None, children["lin_l"], x_root, children.get("lin_r"))
    return normalize(out, p=2.0, dim=-1) if layer.normalize else out


def graph_conv(
    layer: Any, reduce: str, x: Any, edge_index: Any, edge_weight: Any = None, size: Any = None
) -> Tensor | None:
    is_simple = is_served(reduce, edge_index) if edge_weight is None else reduce in _LINEAR
    sides = is_simple and inputs.cheapest_bipartite(layer, x, edge_index, size)
    if not sides or not inputs.is_vector(edge_weight, edge_index.shape[1], edge_index):
        return None
    graph, x_src, x_dst = sides
    return _with_root(graph, reduce, x_src, edge_weight, layer.lin_rel, x_dst, layer.lin_root)


def _stages(net: Any) -> list[Any]:
    is_sequence = type(net) is torch.nn.Sequential and is_plain(net) and net._modules
    return [*net._modules.values()] if is_sequence else [net]


def _through(stages: list[Any], x: Any) -> Any:
    for stage in stages:
        x = product(stage, x) if type(x) is Tensor and not x.is_nested else stage(x)
    return x


def _projected_gin(
    graph: Presumed, reduce: str, x: Tensor, eps: Tensor, first: Any
) -> Tensor | None:
    """The layer up to its network's first stage, if that narrows its input."""
    affine = affine_of(first, x)
    if affine is None or not projects_first(graph.graph, x, affine[0], in_stock=False):
        return None
    matrix, bias = affine
    if eps.dtype is not x.dtype or (bias is not None and bias.dtype is not x.dtype):
        return None
    projected = linear(for_saving(x, matrix.requires_grad and not eps.requires_grad), matrix)
    return graph.run(convolution.convolve, reduce, projected, None, eps, None, bias)


def gin(layer: Any, reduce: str, x: Any, edge_index: Any, size: Any = None) -> Any:
    sides = reduce in _LINEAR and inputs.cheapest_bipartite(layer, x, edge_index, size)
    if not sides or (eps := layer.eps) is None or not inputs.is_vector(eps, 1, edge_index):
        return None
    (graph, x_src, x_dst), stages = sides, _stages(layer.nn)
    if x_dst is not x_src:
        out = convolve(graph, reduce, x_src)
        return _through(stages, out if x_dst is None else out + (1 + eps) * x_dst)
    # Below -1 the layer takes a difference, which TF32 would round away first.
    if isinstance(graph, Presumed) and layer.initial_eps >= -1:
        projected = _projected_gin(graph, reduce, x_src, eps, stages[0])
        if projected is not None:
            return _through(stages[1:], projected)
    return _through(stages, convolve(graph, reduce, x_src, None, eps))
