import torch
from torch import Tensor

import adaptive_gnn.geometry  # noqa: F401 - it defines the operator


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """Farthest-point sampling of a ``ratio`` of each cloud, by default a half.

    A tensor may hold a ratio for each cloud. ``ptr`` gives the clouds by their offsets instead.
    """
    share, clouds = 0.5, batch
    shares: Tensor | None = None
    if isinstance(ratio, Tensor):
        shares = ratio
    elif ratio is not None:
        share = ratio
    if isinstance(ptr, Tensor):
        clouds = ptr
    elif ptr is not None:
        clouds = torch.tensor(ptr, device=src.device)
    return torch.ops.adaptive_gnn_geometry.farthest(
        src, clouds, share, random_start, ptr is not None, shares
    )
