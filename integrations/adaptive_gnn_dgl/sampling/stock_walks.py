"""Keeps DGL's own walks from following edges of weight zero, or edges that do not exist.

At a node whose weights are all zero, DGL strays onto the edge just before that node's list. Unless
the list is the first, this edge exists, so the walk goes on unharmed and can be cut later, at a
cost that does not follow the graph's size. Otherwise DGL is given weights that are never zero.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.weights import without_zeros
from adaptive_gnn_dgl.relations import kept
from adaptive_gnn_dgl.sampling import arguments, routing
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of


def _first_list(g: Any, etype: int) -> Any:
    """The edge ids of the first node that has out-edges."""

    def make() -> Any:
        lists = lists_of(g, etype, "out")
        offsets = lists.offsets.numpy()
        end = offsets[offsets.searchsorted(1)]
        return slice(end) if lists.edge_ids is None else lists.edge_ids.numpy()[:end]

    return kept(g._graph, f"first list of {etype}", make)


def _may_stray(g: Any, weights: Sequence[Tensor | None]) -> bool:
    """Whether DGL may walk on the weights as they are, and there are too many to read."""
    layout = layout_of(g)
    if policy.is_quickly_read(layout.total_edges) or not layout.is_on_host or routing.obstacle(g):
        return False
    for etype, values in enumerate(weights):
        if values is not None and layout.num_edges[etype]:
            if values.dtype not in routing.FLOATS:
                return False
            first = values.numpy()[_first_list(g, etype)].tolist()
            if not (min(first) >= 0 and sum(first) > 0):
                return False
    return True


def _cut_strays(g: Any, etypes: Sequence[int], traces: Tensor, eids: Tensor) -> None:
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


def _cut_zeros(
    weights: Sequence[Tensor | None], etypes: Sequence[int], traces: Tensor, eids: Tensor
) -> None:
    """Pads each walk from its first edge of weight zero."""
    is_zero = torch.zeros_like(eids, dtype=torch.bool)
    for etype in set(etypes):
        if (values := weights[etype]) is not None and len(values):
            steps = [step for step, own in enumerate(etypes) if own == etype]
            taken = eids[:, steps].clamp(min=0).to(values.device)
            is_zero[:, steps] = (values[taken] == 0).to(eids.device)
    ended = is_zero.cumsum(1) > 0
    eids.masked_fill_(ended, -1)
    traces[:, 1:].masked_fill_(ended, -1)


def guarded(
    run: Callable[[Any], Any], g: Any, etypes: list[int], prob: Any, weights: list[Tensor | None]
) -> Any:
    """The result of ``run(graph)``, which begins with the nodes and the edges of DGL's walks."""
    if prob is not None and _may_stray(g, weights):
        arguments.check_values_once(g, weights)
        found = run(g)
        _cut_strays(g, etypes, *found[:2])
        return found
    if all(lowest > 0 for lowest, _ in arguments.check_values(weights)):
        return run(g)
    safe = g.local_var()
    for frame, values in zip(safe._edge_frames, weights, strict=True):
        if values is not None and values.count_nonzero() < len(values):
            raised = without_zeros(values)
            frame[prob] = raised.pin_memory() if g.is_pinned() else raised
    found = run(safe)
    _cut_zeros(weights, etypes, *found[:2])
    return found
