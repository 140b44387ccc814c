"""GCN's normalisation. Without edge weights it depends on the structure alone, and is cached."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv import gcn_conv

from adaptive_gnn.device.streams import publish
from adaptive_gnn_pyg.derived import range_checked, recognise
from adaptive_gnn_pyg.loops import _ADD_REMAINING, with_remaining_loops
from adaptive_gnn_pyg.rebinding import scriptable
from adaptive_gnn_pyg.shortcuts import gcn_weights

_HALVES = (torch.float16, torch.bfloat16)
_TARGET_ROW = {"source_to_target": 1, "target_to_source": 0}


def _fits_shortcut(edge_index: Any, num_nodes: Any, flow: str) -> bool:
    return (
        type(edge_index) is Tensor
        and edge_index.is_cuda
        and edge_index.dtype is torch.int64
        and edge_index.layout is torch.strided
        and type(num_nodes) is int
        and flow in _TARGET_ROW
    )


def gcn_norm(
    original: Callable[..., Any],
    edge_index: Any,
    edge_weight: Any = None,
    num_nodes: Any = None,
    improved: bool = False,
    add_self_loops: bool = True,
    flow: str = "source_to_target",
    dtype: torch.dtype | None = None,
) -> Any:
    edges = recognise(edge_index)
    if edges is None:
        with range_checked(edge_index, num_nodes):
            is_usual = edge_weight is None and add_self_loops and dtype not in _HALVES
            if is_usual and _fits_shortcut(edge_index, num_nodes, flow):
                edge_index = _ADD_REMAINING.replacement(edge_index, None, None, num_nodes)[0]
                return edge_index, gcn_weights(edge_index, _TARGET_ROW[flow], num_nodes, dtype)
            options = (num_nodes, improved, add_self_loops, flow, dtype)
            return original(edge_index, edge_weight, *options)
    num_nodes = edges.num_nodes(num_nodes)
    edges.check_range(num_nodes)
    options = (num_nodes, improved, add_self_loops, flow, dtype or torch.get_default_dtype())
    if edge_weight is not None:
        return original(edge_index, edge_weight, *options)
    weight = edges.private(options, lambda: publish(original(edge_index, None, *options)[1]))
    if add_self_loops:
        edge_index = with_remaining_loops(edges, edge_index, num_nodes)
    return edge_index, weight.clone()


_NORM = scriptable(gcn_conv, "gcn_norm", gcn_norm)
SEAMS = (_NORM,)
