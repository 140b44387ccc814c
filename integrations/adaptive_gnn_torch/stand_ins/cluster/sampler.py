import torch
from torch import Tensor

from adaptive_gnn import checks, reporting
from adaptive_gnn.graph.ids import checked_extent
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import make_key


def neighbor_sampler(start: Tensor, rowptr: Tensor, size: float) -> Tensor:
    """Distinct edges of each row in ``start``: ``size`` of them, or up to 1 that share."""
    start, rowptr = checks.index(start, "start").long(), checks.index(rowptr, "rowptr").long()
    if not size > 0:
        raise ValueError(f"size must be positive, got {size}")
    if not len(start):
        return start.clone()
    checked_extent(start, len(rowptr) - 1, "start")
    begins = rowptr[start]
    degrees = rowptr[start + 1] - begins
    if degrees.min() < 0:
        raise ValueError("rowptr must not decrease")
    # Only these rows are listed, so that a call costs no more on a larger graph.
    offsets = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    lists = Adjacency(offsets, offsets.new_zeros(int(offsets[-1])), None, 1)
    fanout = int(size) if size > 1 else (degrees.double() * size).ceil().long()
    picks = sample_hop(lists, torch.arange(len(start), device=start.device), fanout, make_key())
    reporting.operator_calls["neighbor_sampler", start.device.type] += 1
    return picks.edge_ids + (begins - offsets[:-1])[picks.owners]
