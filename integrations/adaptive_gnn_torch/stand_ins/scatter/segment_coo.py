"""Reduces runs of equal ids, which lie along the last dimension of ``index``."""

from torch import Tensor

from .scatter import scatter_max, scatter_mean, scatter_min, scatter_sum
from .utils import broadcast, deliver, mean


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """As :func:`scatter_sum`."""
    return scatter_sum(src, index, index.dim() - 1, out, dim_size)


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for :func:`segment_sum_coo`."""
    return segment_sum_coo(src, index, out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """As :func:`scatter_mean`, but integers are rounded towards zero."""
    dim = index.dim() - 1
    if src.is_floating_point():
        return scatter_mean(src, index, dim, out, dim_size)
    return mean(src, index, dim, out, dim_size, "trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """As :func:`scatter_min`."""
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """As :func:`scatter_max`."""
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """``reduce`` is ``sum`` (or ``add``), ``mean``, ``min`` or ``max``."""
    if reduce == "sum" or reduce == "add":
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    if reduce == "min":
        return segment_min_coo(src, index, out, dim_size)[0]
    if reduce == "max":
        return segment_max_coo(src, index, out, dim_size)[0]
    raise ValueError(f"reduce must be sum, add, mean, min or max, got '{reduce}'")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The row of ``src`` for each id."""
    dim, shape = index.dim() - 1, list(src.shape)
    shape[dim] = index.shape[dim]
    like = src.new_empty([1]).expand(shape)
    return deliver(src.gather(dim, broadcast(index.long(), like, dim)), src, out)
