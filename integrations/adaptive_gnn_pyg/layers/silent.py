"""Nodes that send nothing. In stock's order their features never meet a layer's neighbour matrix.

A layer that projects first multiplies them by a gradient of zero, which is harmless if they are
finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from adaptive_gnn.device import scope
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import building

CALLS = 2
"""What the check costs the host of a GPU, in sums."""


def _nodes(graph: Graph) -> Tensor:
    ids, key = graph.ids("u"), ("silent", graph.num_src)
    if key not in ids.derived:
        with building(ids.values):
            ids.derived[key] = publish((ids.degrees(graph.num_src) == 0).nonzero().squeeze(1))
    nodes: Tensor = ids.derived[key]
    return nodes


def start_check(graph: Graph, x: Tensor) -> Callable[[], bool]:
    """The result tells whether their rows are finite, and waits for nothing queued after this call.

    A replayed step cannot wait, and takes them to be.
    """
    if (scope.active and scope.current()) or not len(nodes := _nodes(graph)):
        return lambda: True
    total = x.detach().index_select(0, nodes).sum().to("cpu", non_blocking=True)
    arrived = torch.cuda.current_stream(x.device).record_event() if x.is_cuda else None

    def is_finite() -> bool:
        if arrived is not None:
            arrived.synchronize()
        return math.isfinite(total.item())

    return is_finite
