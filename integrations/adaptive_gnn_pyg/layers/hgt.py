"""``HGTConv``, with no loop over edge types or heads, and no message per edge."""

from __future__ import annotations

from itertools import accumulate, pairwise, starmap
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu
from torch_geometric.nn import HeteroDictLinear, HeteroLinear, HGTConv
from torch_geometric.nn.conv import hgt_conv
from torch_geometric.utils import _softmax, hetero

from adaptive_gnn.capture.eligibility import features_obstacle
from adaptive_gnn.capture.ownership import has_module_hooks, home, runs_own
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.graph.ids import checked_extent
from adaptive_gnn.ir.reducers import SUM
from adaptive_gnn.layers.typed import hgt
from adaptive_gnn_pyg.layers.typed import is_typed_index, may_join
from adaptive_gnn_pyg.layers.unobserved import reducer_of
from adaptive_gnn_pyg.rebinding import scriptable


def _is_unobserved(layer: Any) -> bool:
    """Nobody would miss the calls that we leave out."""
    return (
        reducer_of(layer, HGTConv) is SUM
        and (layer.flow, layer.node_dim) == ("source_to_target", 0)
        and runs_own(layer, HGTConv, "_cat")
        and runs_own(layer, HGTConv, "_construct_src_node_feat")
        and home(hgt_conv.softmax) == _softmax.__name__
        and home(hgt_conv.construct_bipartite_edge_index) == hetero.__name__
        and all(
            runs_own(lin, HeteroLinear, "forward")
            and not has_module_hooks(lin)
            and lin.bias is None
            for lin in (layer.k_rel, layer.v_rel)
        )
        and runs_own(layer.kqv_lin, HeteroDictLinear, "forward")
        and all(map(_is_at_most_lazy, (layer.kqv_lin, *layer.kqv_lin.lins.values())))
    )


def _is_at_most_lazy(module: Any) -> bool:
    """Whether a second call of it, by the layer's own code, would go unnoticed."""
    if "_hook" not in module.__dict__:
        return not has_module_hooks(module)
    return len(module._forward_pre_hooks) == 1 and not module._forward_hooks


def _numbers(layer: Any, xs: Any, indices: Any) -> list[int] | None:
    """Of the edge types, if the inputs are plain. Stock code takes them to ascend."""
    if type(xs) is not dict or type(indices) is not dict or not indices:
        return None
    first = next(iter(indices.values()))
    if not may_join(first) or any(features_obstacle(x, first) or x.dim() != 2 for x in xs.values()):
        return None
    numbers = [layer.edge_types_map.get(edge_type, -1) for edge_type in indices]
    is_plain = (
        all(a < b for a, b in pairwise([-1, *numbers]))
        and all(src in xs and dst in xs for src, _, dst in indices)
        and all(is_typed_index(index, first.device) for index in indices.values())
        and any(index.shape[1] for index in indices.values())
        and all(name in layer.kqv_lin.lins for name in xs)
    )
    return numbers if is_plain else None


def _weights(layer: Any, indices: dict[Any, Tensor]) -> list[Tensor] | None:
    """The matrices for the keys and the values, and each given edge type's priors."""
    heads, like = layer.heads, next(iter(indices.values()))
    depth = layer.out_channels // heads
    priors = [layer.p_rel["__".join(edge_type)] for edge_type in indices]
    weights = [layer.k_rel.weight, layer.v_rel.weight, *priors]
    shapes = [(heads * len(layer.edge_types), depth, depth)] * 2 + [(1, heads)] * len(priors)
    if any(features_obstacle(each, like) or each.dtype != weights[0].dtype for each in weights):
        return None
    return weights if depth and [each.shape for each in weights] == shapes else None


def _edges(indices: dict[Any, Tensor], numbers: list[int], counts: dict[str, int]) -> hgt.Tiled:
    """Raises for an id that is no node of its type, with which stock code reads another type's."""
    bounds = [0, *accumulate(counts.values())]
    ranges = dict(zip(counts, starmap(range, pairwise(bounds)), strict=True))
    types = [
        hgt.EdgeType(index, ranges[src], ranges[dst], number)
        for ((src, _, dst), index), number in zip(indices.items(), numbers, strict=True)
    ]
    if (edges := hgt.tiled(types, bounds[-1])) is not None:
        return edges
    for name, index in indices.items():
        for ids, end in zip(index, name[::2], strict=True):
            checked_extent(ids, counts[end], f"the edge_index of {name}")
    raise Declined


def _forward(_: Any, layer: Any, x_dict: Any, edge_index_dict: Any) -> dict[str, Tensor]:
    numbers = _numbers(layer, x_dict, edge_index_dict) if _is_unobserved(layer) else None
    if numbers is None or (weights := _weights(layer, edge_index_dict)) is None:
        raise Declined
    kqv, width = layer.kqv_lin(x_dict), 3 * layer.out_channels
    if any(features_obstacle(rows, weights[0]) or rows.shape[1] != width for rows in kqv.values()):
        raise Declined
    counts = {name: rows.shape[0] for name, rows in kqv.items()}
    edges = _edges(edge_index_dict, numbers, counts)
    out = hgt.hgt(edges, torch.cat([*kqv.values()]), weights[0], weights[1], torch.cat(weights[2:]))
    parts = zip(kqv, gelu(out).unsafe_split_with_sizes([*counts.values()]), strict=True)
    updated = {name: part for name, part in parts if name in layer.dst_node_types}
    outs = layer.out_lin(updated.copy())
    return {name: hgt.with_skip(outs[name], x_dict[name], layer.skip[name]) for name in updated}


SEAMS = (scriptable(HGTConv, "forward", _forward),)
