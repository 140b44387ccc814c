"""GCN's normalisation. Without edge weights it depends on the structure alone, and is cached."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch_geometric.nn.conv import gcn_conv

from adaptive_gnn.device.streams import publish
from adaptive_gnn_pyg.derived import range_checked, recognise
from adaptive_gnn_pyg.loops import with_remaining_loops
from adaptive_gnn_pyg.rebinding import scriptable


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


SEAMS = (scriptable(gcn_conv, "gcn_norm", gcn_norm),)
