"""The public functions. Each calls an operator, so TorchScript and ``torch.compile`` take them.

Points are the rows of a ``[N, D]`` tensor. A batch vector gives each point's cloud, and is sorted.
"""

import torch
from torch import Tensor

from adaptive_gnn.geometry import operators  # noqa: F401 - it defines them


def query_row(flow: str) -> int:
    """The row of a graph's ``edge_index`` that holds the points whose neighbours were sought."""
    if flow != "source_to_target" and flow != "target_to_source":
        raise ValueError(f"flow must be source_to_target or target_to_source, got {flow}")
    return 1 if flow == "source_to_target" else 0


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
) -> Tensor:
    """For each point of ``y``, those of ``x`` that are closer than ``r``.

    Returns:
        ``[2, E]``, with ids of ``y`` above ids of ``x``, sorted by both. Of more than
        ``max_num_neighbors``, those with the lowest ids are kept.
    """
    return torch.ops.adaptive_gnn_geometry.neighbours(x, y, batch_x, batch_y, max_num_neighbors, r)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
) -> Tensor:
    """The ``edge_index`` that leads to each point from those that :func:`radius` finds for it."""
    loops = "kept" if loop else "skipped"
    return torch.ops.adaptive_gnn_geometry.neighbours(
        x, x, batch, batch, max_num_neighbors, r, False, loops, query_row(flow)
    )


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
) -> Tensor:
    """For each point of ``y``, the ``k`` nearest of ``x``, or all in a smaller cloud.

    Returns:
        ``[2, E]``, with ids of ``y`` above ids of ``x``. It is sorted by the former, then by
        distance, then by the latter.
    """
    return torch.ops.adaptive_gnn_geometry.neighbours(x, y, batch_x, batch_y, k, None, cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
) -> Tensor:
    """The ``edge_index`` that leads to each point from its ``k`` nearest.

    Without ``loop`` these are, as in PyG, the ``k + 1`` nearest less the point itself.
    """
    limit, loops = (k, "kept") if loop else (k + 1, "dropped")
    return torch.ops.adaptive_gnn_geometry.neighbours(
        x, x, batch, batch, limit, None, cosine, loops, query_row(flow)
    )


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each point of ``x``, the id of the nearest in ``y``."""
    return torch.ops.adaptive_gnn_geometry.nearest(x, y, batch_x, batch_y)


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
) -> Tensor:
    """Carries the features ``x`` from ``pos_x`` to ``pos_y``.

    Each result is the mean over the ``k`` nearest, weighted by one over the squared distance.
    Only ``x`` gets a gradient.
    """
    if x.dim() != 2 or x.size(0) != pos_x.size(0):
        raise ValueError(f"x must be a matrix with a row for each of the {pos_x.size(0)} points")
    edges = knn(pos_x, pos_y, k, batch_x, batch_y)
    targets, sources = edges[0], edges[1]
    real = torch.promote_types(pos_x.dtype, torch.float32)
    steps = pos_x.detach()[sources].to(real) - pos_y.detach()[targets].to(real)
    squares = steps.square().flatten(1).sum(1) if steps.dim() > 1 else steps.square()
    weights = squares.clamp(min=1e-16).reciprocal()
    totals = weights.new_zeros(pos_y.size(0)).index_add(0, targets, weights)
    parts = x.index_select(0, sources) * (weights / totals[targets]).unsqueeze(1)
    means = parts.new_zeros([pos_y.size(0), x.size(1)]).index_add(0, targets, parts)
    return means.to(x.dtype) if x.is_floating_point() else means


def fps(
    x: Tensor, batch: Tensor | None = None, ratio: float = 0.5, random_start: bool = True
) -> Tensor:
    """The ids of ``ceil(ratio * n)`` of each cloud's ``n`` points, in the order of picking.

    The first is random, or the cloud's first. Each other is the farthest from those before it.
    """
    return torch.ops.adaptive_gnn_geometry.farthest(x, batch, ratio, random_start)


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Each point's voxel, counted along the first axis first.

    ``size`` is a voxel's, and the grid runs from ``start`` to ``end``, by default around the
    points. Each has an entry for every axis.
    """
    return torch.ops.adaptive_gnn_geometry.voxels(pos, size, start, end)


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Pairs nodes in random order, each with its heaviest free neighbour, or a random one.

    Returns:
        For each node the lower id of its pair, or its own.
    """
    return torch.ops.adaptive_gnn_geometry.matching(row, col, weight, num_nodes)
