"""Clusters points by voxel, and nodes in pairs."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from adaptive_gnn import checks, reporting
from adaptive_gnn.device import availability
from adaptive_gnn.geometry import clouds
from adaptive_gnn.geometry.work import served
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling.adjacency import Adjacency


def voxels(pos: Tensor, size: Tensor, start: Tensor | None, end: Tensor | None) -> Tensor:
    pos = clouds.as_matrix(pos, "pos")
    dims = pos.shape[1]
    for name, given in (("size", size), ("start", start), ("end", end)):
        if given is not None and given.numel() != dims:
            raise ValueError(f"{name} must have {dims} entries, one an axis, got {given.numel()}")
    if not len(pos):
        return pos.new_empty(0, dtype=torch.int64)
    lowest, highest = pos.amin(0), pos.amax(0)
    size = size.detach().flatten()
    start = lowest if start is None else start.detach().flatten()
    end = highest if end is None else end.detach().flatten()
    sizes, spans, *extremes = torch.stack(
        [size, *((corner - start) / size for corner in (end, lowest, highest))]
    ).tolist()
    if not all(step > 0 for step in sizes):
        raise ValueError(f"size must be positive, got {sizes}")
    if not all(map(math.isfinite, (*spans, *extremes[0], *extremes[1]))):
        clouds.check_finite(pos, "pos")
        raise ValueError(f"the grid from {start.tolist()} to {end.tolist()} has no finite size")
    strides = [math.prod(int(span) + 1 for span in spans[:axis]) for axis in range(dims)]
    reaches = (int(max(-low, high)) for low, high in zip(*extremes, strict=True))
    if sum(abs(a) * max(b, 1) for a, b in zip(strides, reaches, strict=True)) >= 2**63:
        raise ValueError(f"voxels of the size {sizes} are too many to be numbered in 64 bits")
    reporting.operator_calls["grid_cluster", "PyTorch"] += 1
    places = ((pos - start) / size).long()
    return places.mul_(places.new_tensor(strides)).sum(1)


def matching(row: Tensor, col: Tensor, weight: Tensor | None, num_nodes: int | None) -> Tensor:
    if weight is not None and (weight.shape != row.shape or weight.device != row.device):
        raise ValueError(
            f"weight must have the shape {list(row.shape)} and be on {row.device}, "
            f"got {list(weight.shape)} on {weight.device}"
        )
    size = None if num_nodes is None else checks.size(num_nodes, "num_nodes")
    home = torch.device("cpu") if availability.obstacle(row.device) else row.device
    lists = Adjacency.of(Graph.from_edges(row.to(home), col.to(home), size), "out")
    if not lists.num_edges:
        return torch.arange(lists.num_rows, device=row.device)
    if weight is None:
        weights = torch.rand(lists.num_edges, dtype=torch.float64, device=home)
    else:
        weights = lists.by_position(weight.detach().to(home, torch.float64)).contiguous()
    arrays = lists.offsets.long(), lists.neighbours.long(), weights
    order = torch.randperm(lists.num_rows, device=home)
    return served("graclus", row, lambda backend: backend.matching(*arrays, order))
