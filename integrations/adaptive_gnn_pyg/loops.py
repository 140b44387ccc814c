"""Adding and removing self loops. The edges are cached; attributes are computed on every call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import loop

from adaptive_gnn.device.streams import publish
from adaptive_gnn_pyg.derived import Recognised, recognise, vouch_for_stock
from adaptive_gnn_pyg.rebinding import scriptable


def _recognise(edge_index: Any, edge_attr: Any) -> Recognised | None:
    if edge_attr is not None and not (
        isinstance(edge_index, Tensor)
        and isinstance(edge_attr, Tensor)
        and edge_attr.shape[:1] == edge_index.shape[1:]
        and edge_attr.device == edge_index.device
    ):
        return None
    return recognise(edge_index)


def _positions(edges: Recognised) -> tuple[Tensor, Tensor, Tensor]:
    """The edges that are no loops, those that are, and the nodes of these."""

    def find() -> tuple[Tensor, Tensor, Tensor]:
        is_loop = edges.data[0] == edges.data[1]
        others, loops = ((~is_loop).nonzero().squeeze(1), is_loop.nonzero().squeeze(1))
        return publish(others), publish(loops), publish(edges.data[0][loops])

    return edges.private("loop positions", find)


def remove_self_loops(original: Callable[..., Any], edge_index: Any, edge_attr: Any = None) -> Any:
    edges = _recognise(edge_index, edge_attr)
    if edges is None:
        return vouch_for_stock(edge_index, original(edge_index, edge_attr), 0)
    if edge_attr is not None:
        edge_attr = edge_attr.index_select(0, _positions(edges)[0])
    return edges.made("remove", 0, lambda: original(edge_index)[0]), edge_attr


def add_self_loops(
    original: Callable[..., Any],
    edge_index: Any,
    edge_attr: Any = None,
    fill_value: Any = None,
    num_nodes: Any = None,
) -> Any:
    edges = _recognise(edge_index, edge_attr)
    if edges is None:
        result = original(edge_index, edge_attr, fill_value, num_nodes)
        return vouch_for_stock(edge_index, result, num_nodes)
    count = edges.num_nodes(
        min(num_nodes[:2]) if isinstance(num_nodes, tuple | list) else num_nodes
    )
    if edge_attr is not None:
        if isinstance(fill_value, str):
            edges.dst.ids.check(count, "'edge_index'")
        loop_attr = loop.compute_loop_attr(edge_index, edge_attr, count, False, fill_value)
        edge_attr = torch.cat([edge_attr, loop_attr])
    with_loops = edges.made("add", count, lambda: original(edge_index, None, None, count)[0])
    return with_loops, edge_attr


def with_remaining_loops(edges: Recognised, edge_index: Any, count: int) -> Tensor:
    return edges.made(
        "add remaining", count, lambda: _ADD_REMAINING.original(edge_index, None, None, count)[0]
    )


def add_remaining_self_loops(
    original: Callable[..., Any],
    edge_index: Any,
    edge_attr: Any = None,
    fill_value: Any = None,
    num_nodes: Any = None,
) -> Any:
    edges = _recognise(edge_index, edge_attr)
    if edges is None:
        result = original(edge_index, edge_attr, fill_value, num_nodes)
        return vouch_for_stock(edge_index, result, num_nodes)
    count = edges.num_nodes(num_nodes)
    if edge_attr is not None:
        others, loops, nodes = _positions(edges)
        if isinstance(fill_value, str) or len(loops):
            edges.dst.ids.check(count, "'edge_index'")
        loop_attr = loop.compute_loop_attr(edge_index, edge_attr, count, False, fill_value)
        if len(loops):
            loop_attr[nodes] = edge_attr.index_select(0, loops)
        edge_attr = torch.cat([edge_attr.index_select(0, others), loop_attr])
    return with_remaining_loops(edges, edge_index, count), edge_attr


_ADD_REMAINING = scriptable(loop, "add_remaining_self_loops", add_remaining_self_loops)
SEAMS = (
    scriptable(loop, "remove_self_loops", remove_self_loops),
    scriptable(loop, "add_self_loops", add_self_loops),
    _ADD_REMAINING,
)
