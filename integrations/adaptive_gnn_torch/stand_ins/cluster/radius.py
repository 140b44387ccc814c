import torch
from torch import Tensor

from adaptive_gnn import geometry
from adaptive_gnn.geometry.api import query_row


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """For each point of ``y``, those of ``x`` that are closer than ``r``."""
    return geometry.radius(x, y, r, batch_x, batch_y, max_num_neighbors)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """The edges to each point from those that are closer than ``r``.

    Without ``loop`` the cap is one higher, for the point itself, which need not be among the kept.
    """
    limit, loops = (max_num_neighbors, "kept") if loop else (max_num_neighbors + 1, "dropped")
    return torch.ops.adaptive_gnn_geometry.neighbours(
        x, x, batch, batch, limit, r, False, loops, query_row(flow)
    )
