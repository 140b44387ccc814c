"""The statistics of a graph that only the device knows. They cost one wait."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph.ids import Ids

_NEAR, _FAR = 2**8, 2**16
_SAMPLED_EDGES = 2**18
_FLOATS_PER_SECTOR = 8


class Profile(NamedTuple):
    """Of the edges sorted by row."""

    max_degree: float
    spread: float
    """The standard deviation of the degrees over their mean."""
    empty_rows: float
    near_reuse: float
    """The share of gathers that repeat a node within a block's worth of edges, as L1 sees them."""
    far_reuse: float
    """The same within what a whole GPU has in flight, as L2 sees them."""
    edge_reuse: float
    """The share of reads from an edge tensor that repeat a memory sector."""


def _sampled_runs(offsets: Tensor, num_edges: int, length: int, visits: Tensor | None) -> Tensor:
    """Runs of edges that a kernel takes one after another, as positions among the sorted ones."""
    length = min(length, num_edges)
    count = min(num_edges, _SAMPLED_EDGES) // length
    starts = torch.arange(count, device=offsets.device) * (num_edges // count)
    steps = starts.unsqueeze(1) + torch.arange(length, device=offsets.device)
    if visits is None:
        return steps
    ends = offsets.diff()[visits].cumsum(0)
    turns = torch.searchsorted(ends, steps, right=True)
    return offsets[1:][visits[turns]] - (ends[turns] - steps)


def _repeats(runs: Tensor) -> Tensor:
    ordered = runs.sort(dim=1).values
    return (ordered[:, 1:] == ordered[:, :-1]).sum().double() / runs.numel()


def far_reuse(offsets: Tensor, neighbours: Tensor, visits: Tensor | None) -> float:
    return float(_repeats(neighbours[_sampled_runs(offsets, len(neighbours), _FAR, visits)]))


def measure_profile(rows: Ids, num_rows: int, cols: Ids | None, visits: Tensor | None) -> Profile:
    """For a graph with at least one edge, whose rows are taken in the order of ``visits``."""
    offsets, order = rows.offsets(num_rows), rows.order()
    degrees = offsets.diff().double()

    def edges(length: int) -> Tensor:
        positions = _sampled_runs(offsets, rows.count, length, visits)
        return positions if order is None else order[positions]

    near, sectors = edges(_NEAR), degrees.new_full((), 1 - 1 / _FLOATS_PER_SECTOR)
    if order is not None:
        sectors = _repeats(near // _FLOATS_PER_SECTOR)
    gathers = [degrees.new_zeros(())] * 2
    if cols is not None:
        gathers = [_repeats(cols.values[runs]) for runs in (near, edges(_FAR))]
    spread, empty = degrees.std(correction=0) / degrees.mean(), (degrees == 0).double().mean()
    return Profile(*torch.stack([degrees.max(), spread, empty, *gathers, sectors]).tolist())
