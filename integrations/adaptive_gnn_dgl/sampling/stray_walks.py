"""Checks DGL's own weighted walks afterwards, at a cost that does not follow the graph's size.

At a node whose weights are all zero, DGL strays onto the edge just before that node's list. Unless
the list is the first, this edge exists, so the walk goes on unharmed and can be cut later.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn_dgl.relations import kept
from adaptive_gnn_dgl.sampling import routing
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of

_EDGES = 2**16
"""With fewer, reading every weight costs little."""


def _first_list(g: Any, etype: int) -> Any:
    """The edge ids of the first node that has out-edges."""

    def make() -> Any:
        lists = lists_of(g, etype, "out")
        offsets = lists.offsets.numpy()
        end = offsets[offsets.searchsorted(1)]
        return slice(end) if lists.edge_ids is None else lists.edge_ids.numpy()[:end]

    return kept(g._graph, f"first list of {etype}", make)


def stay_in_bounds(g: Any, weights: Sequence[Tensor | None]) -> bool:
    """Whether DGL may walk on the weights as they are, to be followed by :func:`cut`."""
    layout = layout_of(g)
    if layout.total_edges < _EDGES or not layout.is_on_host or routing.obstacle(g):
        return False
    for etype, values in enumerate(weights):
        if values is not None and layout.num_edges[etype]:
            if values.dtype not in (torch.float32, torch.float64):
                return False
            first = values.numpy()[_first_list(g, etype)].tolist()
            if not (min(first) >= 0 and sum(first) > 0):
                return False
    return True


def cut(g: Any, etypes: Sequence[int], traces: Tensor, eids: Tensor) -> None:
    """Pads each walk from the step at which it strayed."""
    nodes, taken, kinds = traces.numpy(), eids.numpy(), set(etypes)
    strayed = np.zeros(taken.shape, dtype=bool)
    for etype in kinds:
        if (lists := lists_of(g, etype, "out")).num_edges:
            steps: Any = np.equal(etypes, etype) if len(kinds) > 1 else slice(None)
            places = lists.offsets.numpy()[nodes[:, :-1][:, steps]] - 1
            before = places if lists.edge_ids is None else lists.edge_ids.numpy()[places]
            strayed[:, steps] = (before == taken[:, steps]) & (places >= 0)
    if strayed.any():
        ended = np.logical_or.accumulate(strayed, axis=1)
        taken[ended] = nodes[:, 1:][ended] = -1
